#include "backends/cuda/backend.h"

#include <utility>

#include "backends/cuda/device/device.h"
#include "backends/cuda/device/driver_versions.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/patterns/patterns.h"
#include "base/overloaded.h"
#include "compiler/passes/kernel_epilogue.h"
#include "compiler/passes/passes.h"

namespace keel::cuda {
namespace {

class CudaTarget final : public Target {
 public:
  // `gpu` is null for an offline target.
  CudaTarget(Machine machine, Gpu* gpu) : loader_(std::move(machine)), gpu_(gpu) {}

  [[nodiscard]] TargetTraits traits() const override {
    return {.index_type = DType::I32,
            .alignment = 16,
            .half_kernels = true,
            .packs_weights = false,
            .integer_kernels = {.dense = true, .grouped = true},
            .most_fused_parts = 6};
  }

  [[nodiscard]] bool has_attention(Ref attention) const override {
    return cuda::has_attention(loader_.machine(), attention.dtype(), attention.input(0).dim(3).value(),
                               attention.dim(3).value(), attention.dim(1).range().high);
  }

  [[nodiscard]] bool runs_epilogue(const Op& product) const override {
    const std::optional<passes::KernelEpilogue> form = passes::match_kernel_epilogue(*epilogue_of(product));
    const op::Conv* conv = conv_of(product);
    return form && (!form->epilogue.is_late() || conv == nullptr || (!conv->depthwise && conv->merged_groups == 1));
  }

  [[nodiscard]] Graph apply_patterns(passes::Phase phase, Graph graph) const override {
    return cuda::apply_patterns(phase, std::move(graph), {loader_.machine(), *this});
  }
  [[nodiscard]] Value layout_pattern(passes::Rewriter& rewriter, Ref old) const override {
    const Value norm = passes::as_group_norm(rewriter, old);
    return norm ? norm : passes::as_image_of_tokens(rewriter, old);
  }
  [[nodiscard]] bool writes_strided(Ref value) const override {
    return (value.as<op::MatMul>() != nullptr || is_plain_conv(value) || is_strided_conv(value)) &&
           !value.input(operation::kResidual);
  }

  std::unique_ptr<Kernel> make_kernel(const Operation& operation, const void* /*weights*/) override {
    return std::visit(Overloaded{[this](const operation::Composite& op) { return make_composite(op, {}); },
                                 [this](const auto& op) { return cuda::make_kernel(loader_, op); }},
                      operation);
  }

  std::unique_ptr<Kernel> make_composite(const operation::Composite& op, PackedOperands /*packed*/) override {
    return dynamic_cast<const GpuKind&>(*op.kind).make_kernel(loader_, op);
  }

  void use_precision(Precision precision) override { loader_.use_precision(precision); }

  [[nodiscard]] std::string generated_source() const override { return loader_.generated_source(); }

  void finish() override {
    ensure(gpu_ != nullptr, "an offline target cannot load kernels");
    loader_.load(*gpu_);
  }

 private:
  KernelLoader loader_;
  Gpu* gpu_;
};

DeviceInfo describe(const Machine& machine, int ordinal) {
  return {.id = formatted("cuda:{}", ordinal),
          .name = formatted("{}, sm_{}", machine.gpu.name, machine.gpu.architecture),
          .kernels = std::string(to_string(machine.tier)),
          .is_host = false,
          .records = true,
          .cache_bytes = machine.gpu.l2_bytes,
          .has_tf32 = tier_facts(machine.tier).has_tf32};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const BackendOptions& options)
      : machine_(choose_machine(query_gpu(options.ordinal), options, loadable_tiers())),
        gpu_(Gpu::open(options.ordinal)),
        device_(make_device(gpu_, machine_.tier, describe(machine_, options.ordinal))) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] std::unique_ptr<Target> make_target() const override {
    return std::make_unique<CudaTarget>(machine_, &gpu_);
  }

 private:
  Machine machine_;
  Gpu& gpu_;
  std::shared_ptr<Device> device_;
};

}  // namespace

std::vector<std::string> built_tiers() {
  std::vector<std::string> tiers;
  for (const BuiltTier& built : tiers_in_build()) tiers.push_back(to_string(built));
  return tiers;
}

std::unique_ptr<Backend> open_backend(const BackendOptions& options) { return std::make_unique<CudaBackend>(options); }

std::unique_ptr<Target> make_offline_target(const BackendOptions& options) {
  return std::make_unique<CudaTarget>(offline_machine(options), nullptr);
}

}  // namespace keel::cuda
