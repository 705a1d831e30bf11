// Follows each tactic of a convolution whose groups were merged with the kernel of kernels/merged_groups.cu.
#include "backends/cuda/kernels/merged_groups.h"

#include <utility>

#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/product_problem.h"
#include "backends/cuda/ops/shared_launch.h"
#include "backends/cuda/ops/simple_kernel.h"

namespace keel::cuda {
namespace {

MergedGroupParams merged_params(const operation::Conv& conv, SymbolValues symbols) {
  return {.height = axis_of(product::window_of(conv.window[0], symbols)),
          .width = axis_of(product::window_of(conv.window[1], symbols)),
          .groups = product::make_divisor(conv.groups),
          .in_channels = static_cast<int>(conv.in_channels),
          .part_channels = static_cast<int>(conv.merged_channels),
          .part_filters = static_cast<int>(conv.out_channels / conv.merged_groups),
          .output = output_of(product::problem_of(conv, symbols))};
}

class SeparatingLaunch final : public SharedMemoryLaunch {
 public:
  SeparatingLaunch(std::unique_ptr<Launch> merged, const Function& function, const MergedGroupParams& params)
      : merged_(std::move(merged)), function_(function), params_(params) {}

  [[nodiscard]] std::string name() const override { return merged_->name(); }
  [[nodiscard]] int64_t workspace_bytes() const override { return merged_->workspace_bytes(); }
  [[nodiscard]] int64_t shared_bytes() const override {
    return dynamic_cast<const SharedMemoryLaunch&>(*merged_).shared_bytes();
  }

  void run(Stream& stream, Addresses operands, void* workspace) override {
    merged_->run(stream, operands, workspace);
    params_.x = operands[operation::kInput];
    params_.weights = operands[operation::kWeights];
    product::set_addresses(params_.output, operands);
    CudaStream& cuda = CudaStream::of(stream);
    cuda.launch(function_,
                {.blocks = {ceil_div(int64_t{params_.output.m} * params_.groups.value, kSeparatingThreads)},
                 .threads = {kSeparatingThreads},
                 .backward = cuda.last_went_backward()},
                params_);
  }

 private:
  std::unique_ptr<Launch> merged_;
  const Function& function_;
  MergedGroupParams params_;
};

class SeparatingKernel final : public TunableKernel {
 public:
  SeparatingKernel(KernelLoader& loader, const operation::Conv& conv, std::unique_ptr<TunableKernel> merged)
      : conv_(conv),
        merged_(std::move(merged)),
        function_(
            loader.precompiled("merged_groups", Tier::Fma, formatted("separate_groups_{}", type_tag(conv.dtype)))) {}

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    return std::move(bind_all(symbols, 1).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    std::vector<std::unique_ptr<Launch>> launches = merged_->bind_all(symbols, most);
    const MergedGroupParams params = merged_params(conv_, symbols);
    for (auto& launch : launches) launch = std::make_unique<SeparatingLaunch>(std::move(launch), *function_, params);
    return launches;
  }

 private:
  operation::Conv conv_;
  std::unique_ptr<TunableKernel> merged_;
  FunctionSlot function_;
};

}  // namespace

std::unique_ptr<Kernel> with_groups_kept_apart(KernelLoader& loader, const operation::Conv& conv,
                                               std::unique_ptr<TunableKernel> merged) {
  return std::make_unique<SeparatingKernel>(loader, conv, std::move(merged));
}

}  // namespace keel::cuda
