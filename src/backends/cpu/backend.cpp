// Chooses the instruction set and the number of threads, and hands each operation to its kernel.
#include "backends/cpu/backend.h"

#include <algorithm>
#include <ranges>

#include "backends/cpu/device/weight_pool.h"
#include "backends/cpu/kernels/attention_table.h"
#include "backends/cpu/kernels/blockwise_table.h"
#include "backends/cpu/kernels/element_table.h"
#include "backends/cpu/kernels/integer_table.h"
#include "backends/cpu/kernels/recurrent_table.h"
#include "backends/cpu/ops/operations.h"
#include "backends/cpu/patterns/patterns.h"
#include "base/text.h"
#include "compiler/passes/kernel_epilogue.h"
#include "compiler/passes/passes.h"
#include "os/processor.h"

namespace keel::cpu {
namespace {

struct InstructionSet {
  std::string name;
  bool supported = false;
  // Null if the build lacks it.
  const KernelTable& (*kernels)() = nullptr;
  const ElementTable& (*elements)() = nullptr;
  const AttentionTable& (*attention)() = nullptr;
  const RecurrentTable& (*recurrent)() = nullptr;
  const IntegerTable& (*integers)() = nullptr;
  const BlockwiseTable& (*blockwise)() = nullptr;
};

#ifdef KEEL_HAS_AVX2
#define KEEL_AVX2_TABLES(integers, blockwise) \
  avx2_kernels, avx2_elements, avx2_attention, avx2_recurrent, integers, blockwise
#else
#define KEEL_AVX2_TABLES(integers, blockwise)
#endif
#ifdef KEEL_HAS_AVX512
#define KEEL_AVX512_TABLES(integers, blockwise) \
  avx512_kernels, avx512_elements, avx512_attention, avx512_recurrent, integers, blockwise
#else
#define KEEL_AVX512_TABLES(integers, blockwise)
#endif

// Lowest first. A set with dot products of bytes differs from the one before it only in its integer products.
std::vector<InstructionSet> instruction_sets() {
#ifdef __aarch64__
  return {{"baseline", true, baseline_kernels, baseline_elements, baseline_attention, baseline_recurrent,
           baseline_integers, baseline_blockwise},
          {"neon_dot", os::has_neon_dot(), baseline_kernels, baseline_elements, baseline_attention, baseline_recurrent,
           neon_dot_integers, neon_dot_blockwise}};
#else
  const os::Processor& processor = os::processor();
  return {{"baseline", true, baseline_kernels, baseline_elements, baseline_attention, baseline_recurrent,
           baseline_integers, baseline_blockwise},
          {"avx2", processor.has_avx2, KEEL_AVX2_TABLES(avx2_integers, avx2_blockwise)},
          {"avx_vnni", processor.has_avx_vnni, KEEL_AVX2_TABLES(avx_vnni_integers, avx_vnni_blockwise)},
          {"avx512", processor.has_avx512, KEEL_AVX512_TABLES(avx512_integers, avx512_blockwise)},
          {"avx512_vnni", processor.has_avx512_vnni, KEEL_AVX512_TABLES(avx512_vnni_integers, avx512_vnni_blockwise)},
          {"amx", processor.has_amx, KEEL_AVX512_TABLES(amx_integers, avx512_vnni_blockwise)}};
#endif
}

InstructionSet choose_instruction_set(const std::string& forced) {
  const std::vector<InstructionSet> sets = instruction_sets();
  if (forced.empty()) {
    return *std::find_if(sets.rbegin(), sets.rend(), [](const InstructionSet& set) {
      return set.supported && set.kernels != nullptr && (set.name != "amx" || os::enable_amx());
    });
  }
  const std::string name = lower_case(forced);
  const auto set = std::ranges::find(sets, name, &InstructionSet::name);
  if (set == sets.end()) {
    fail(ErrorCode::InvalidArgument, "unknown CPU instruction set \"{}\"; the choices are {}", forced,
         joined(sets | std::views::transform(&InstructionSet::name), ", "));
  }
  if (!set->supported) {
    fail(ErrorCode::DeviceUnavailable, "{} kernels were asked for, but this processor ({}) lacks that instruction set",
         name, os::processor().name);
  }
  if (set->kernels == nullptr) {
    fail(ErrorCode::DeviceUnavailable, "{} kernels were asked for, but this build holds only {}; see KEELRT_CPU_ISAS",
         name, joined(built_instruction_sets(), ", "));
  }
  if (name == "amx" && !os::enable_amx())
    fail(ErrorCode::DeviceUnavailable,
         "amx kernels were asked for, but the operating system refuses the tile registers");
  return *set;
}

class CpuTarget final : public Target {
 public:
  CpuTarget(const Machine& machine, std::shared_ptr<WeightPool> weights)
      : machine_(machine), weights_(std::move(weights)) {
    machine_.weights = weights_.get();
  }

  [[nodiscard]] TargetTraits traits() const override {
    return {.packs_weights = true,
            .integer_kernels = {
                .dense = true, .grouped = true, .depthwise = true, .weight_zero_points = true, .padding_values = true}};
  }
  [[nodiscard]] bool has_attention(Ref attention) const override { return attention.dtype() == DType::F32; }

  [[nodiscard]] bool runs_epilogue(const Op& product) const override {
    const std::optional<passes::KernelEpilogue> form = passes::match_kernel_epilogue(*epilogue_of(product));
    const op::Conv* conv = conv_of(product);
    return form && (!form->epilogue.is_late() || conv == nullptr || !conv->depthwise);
  }

  [[nodiscard]] Graph apply_patterns(passes::Phase phase, Graph graph) const override {
    if (phase == passes::Phase::Imported) graph = fold_constant_matmuls(machine_, std::move(graph));
    return cpu::apply_patterns(phase, std::move(graph));
  }

  [[nodiscard]] Value layout_pattern(passes::Rewriter& rewriter, Ref old) const override {
    // Fewer channels would leave the vectors mostly empty.
    constexpr int64_t kLeastChannels = 8;
    if (old.rank() < 3 || !provably_at_most(kLeastChannels, old.dim(1))) return {};
    const Value norm = passes::as_group_norm(rewriter, old);
    return norm ? norm : passes::as_image_of_tokens(rewriter, old);
  }

  [[nodiscard]] bool writes_strided(Ref value) const override {
    const auto* conv = value.as<op::Conv>();
    return (value.as<op::MatMul>() != nullptr || (conv != nullptr && conv->groups == 1) || is_strided_conv(value)) &&
           !value.input(operation::kResidual);
  }

  std::unique_ptr<Kernel> make_composite(const operation::Composite& op, PackedOperands packed) override {
    return dynamic_cast<const CpuKind&>(*op.kind).make_kernel(machine_, op, packed);
  }

  std::unique_ptr<Kernel> make_kernel(const Operation& operation, const void* weights) override {
    return std::visit(
        [&]<class Op>(const Op& op) -> std::unique_ptr<Kernel> {
          if constexpr (std::is_same_v<Op, operation::IntegerProduct>) {
            return cpu::make_kernel(machine_, op, static_cast<const int8_t*>(weights));
          } else if constexpr (requires { cpu::make_kernel(machine_, op); }) {
            return cpu::make_kernel(machine_, op);
          } else if constexpr (std::is_same_v<Op, operation::Composite>) {
            return make_composite(op, std::vector<const void*>(op.operands.size()));
          } else {
            return cpu::make_kernel(machine_, op, static_cast<const float*>(weights));
          }
        },
        operation);
  }

 private:
  Machine machine_;
  std::shared_ptr<WeightPool> weights_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const InstructionSet& set, int threads, bool spins)
      : machine_{.kernels = &set.kernels(),
                 .elements = &set.elements(),
                 .integers = &set.integers(),
                 .blockwise = &set.blockwise(),
                 .attention = &set.attention(),
                 .recurrent = &set.recurrent(),
                 .threads = threads,
                 .spins = spins,
                 .level1_bytes = os::processor().level1_bytes,
                 .level2_bytes = os::processor().level2_bytes},
        device_(make_device(machine_, set.name)) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] std::unique_ptr<Target> make_target() const override {
    return std::make_unique<CpuTarget>(machine_, weights_);
  }

 private:
  Machine machine_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<WeightPool> weights_ = std::make_shared<WeightPool>();
};

}  // namespace

std::vector<std::string> built_instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : instruction_sets()) {
    if (set.kernels != nullptr) names.push_back(set.name);
  }
  return names;
}

std::unique_ptr<Backend> open_backend(const BackendOptions& options) {
  if (options.threads < 0 || options.threads > ThreadTeam::kMaxThreads) {
    fail(ErrorCode::InvalidArgument, "{} threads were asked for; give 1 to {}, or 0 for one on each core",
         options.threads, ThreadTeam::kMaxThreads);
  }
  return std::make_unique<CpuBackend>(choose_instruction_set(options.kernels),
                                      options.threads > 0 ? options.threads : os::usable_cores(), options.spins);
}

}  // namespace keel::cpu
