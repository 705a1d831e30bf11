// The Kernel of MatMul, Conv and IntegerProduct, and its launches.
#include <algorithm>
#include <map>
#include <utility>

#include "backends/cuda/device/stream.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/product_maps.h"
#include "backends/cuda/ops/product_parts.h"
#include "backends/cuda/ops/product_tactics.h"
#include "backends/cuda/ops/rowwise_matmul.h"
#include "backends/cuda/ops/shared_launch.h"
#include "backends/cuda/ops/strided_conv.h"
#include "plan/tunable.h"

namespace keel::cuda {
namespace product {
namespace {

class TiledLaunch final : public SharedMemoryLaunch {
 public:
  TiledLaunch(const Problem& problem, const Tactic& tactic, const Function& function, const Function& gather)
      : tactic_(tactic),
        function_(function),
        gather_(gather),
        params_{.a_group_stride = problem.a_group_stride,
                .a_pixel_stride = problem.a_pixel_stride,
                .b_group_stride = problem.b_group_stride,
                .b_row_stride = problem.b_row_stride,
                .height = axis_of(problem.height),
                .width = axis_of(problem.width),
                .channels = make_divisor(std::max<int64_t>(problem.channels, 1)),
                .k = static_cast<int>(problem.k()),
                .blocks_per_part = static_cast<int>(tactic.blocks_per_part()),
                .grid = tactic.grid(),
                .partials = partials_of(problem.groups * problem.m(), problem.n),
                .output = output_of(problem)},
        groups_(problem.groups) {}

  [[nodiscard]] std::string name() const override { return to_string(tactic_); }
  [[nodiscard]] int64_t shared_bytes() const override { return tactic_.shared_bytes; }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return tactic_.parts == 1 ? 0 : tactic_.parts * params_.partials.part_stride * size_of(DType::F32);
  }

  void run(Stream& stream, std::span<void* const> operands, void* workspace) override {
    params_.a = operands[operation::kInput];
    params_.b = operands[operation::kWeights];
    params_.partials.sums = static_cast<float*>(workspace);
    set_addresses(params_.output, operands);
    CudaStream::of(stream).launch(function_,
                                  {.blocks = {tactic_.tiles, tactic_.parts},
                                   .threads = {tactic_.variant->threads},
                                   .shared_bytes = tactic_.shared_bytes},
                                  params_);
    gather_parts(CudaStream::of(stream), gather_, params_, groups_, tactic_.parts);
  }

 private:
  Tactic tactic_;
  const Function& function_;
  const Function& gather_;
  TiledParams params_;
  int64_t groups_;
};

class HopperLaunch final : public SharedMemoryLaunch {
 public:
  HopperLaunch(const Problem& problem, const Tactic& tactic, const Function& function)
      : params_{.height = axis_of(problem.height),
                .width = axis_of(problem.width),
                .blocks_per_tap = make_divisor(tactic.blocks_of_k / problem.taps()),
                .blocks = static_cast<int>(tactic.blocks_of_k),
                .a_group_step = static_cast<int>(problem.is_matrix() ? problem.a_group_stride != 0 : problem.channels),
                .b_group_step = problem.b_group_stride != 0 ? 1 : 0,
                .stages = make_divisor(tactic.stages),
                .parts = make_divisor(tactic.parts),
                .grid = tactic.grid(),
                .tiles = static_cast<int>(tactic.tiles),
                .slots = static_cast<int>(tactic.slots),
                .warmed = problem.constant_weights ? kWarmedRows / tactic.variant->columns : 0,
                .sharing = tactic.sharing,
                .im2col = !problem.is_matrix(),
                .narrow = problem.is_narrow(),
                .constant_weights = problem.constant_weights,
                .keeps_weights = tactic.keeps_weights,
                .output = output_of(problem)},
        problem_(problem),
        tactic_(tactic),
        function_(function) {
    if (tactic.variant->family == Family::Patch) walk_patches();
  }

  [[nodiscard]] std::string name() const override { return to_string(tactic_); }
  [[nodiscard]] int64_t shared_bytes() const override { return tactic_.shared_bytes; }

  void run(Stream& stream, std::span<void* const> operands, void* /*workspace*/) override {
    if (!std::equal(operands.begin(), operands.end(), mapped_.begin())) map(operands);
    // What the kernel before wrote last is the most likely to be in the L2 cache still.
    params_.backward = tactic_.thread_blocks < tactic_.tiles && !CudaStream::of(stream).last_went_backward();
    CudaStream::of(stream).launch(function_,
                                  {.blocks = {tactic_.thread_blocks},
                                   .threads = {tactic_.variant->threads},
                                   .shared_bytes = tactic_.shared_bytes,
                                   .cluster = {tactic_.sharing == Sharing::None ? tactic_.parts : 2},
                                   .backward = params_.backward},
                                  params_);
  }

 private:
  // Prefetching more would hold up the first loads of the input.
  static constexpr int kWarmedRows = 768;

  void walk_patches() {
    const Window& height = problem_.height;
    const Window& width = problem_.width;
    params_.height = axis_of({.output = height.patches(), .pad = height.pad, .stride = kPatchSide});
    params_.width = axis_of({.output = width.patches(), .pad = width.pad, .stride = kPatchSide});
    params_.slabs = {.stages = make_divisor(tactic_.slabs),
                     .width = static_cast<int>(width.slab()),
                     .bytes = static_cast<int>(problem_.slab_bytes()),
                     .spacing = static_cast<int>(problem_.slab_spacing()),
                     .taps = static_cast<int>(problem_.taps())};
    for (int tap = 0; tap < params_.slabs.taps; ++tap) {
      params_.slabs.tap_offsets[tap] =
          static_cast<int>((tap / width.taps * height.dilation * width.slab()) + (tap % width.taps * width.dilation));
    }
  }

  void map(std::span<void* const> operands) {
    const Variant& variant = *tactic_.variant;
    const auto loaded = [&](Sharing operand, int rows) { return tactic_.sharing == operand ? rows / 2 : rows; };
    // Equal layers share a launch, and mostly differ only in their weights.
    const auto before = std::exchange(mapped_, {});
    const auto has_moved = [&](size_t operand) { return operands[operand] != before[operand]; };
    if (has_moved(operation::kInput) && variant.family == Family::Patch) {
      map_slabs(params_.a, problem_, operands[operation::kInput]);
    } else if (has_moved(operation::kInput)) {
      map_input(params_.a, problem_, operands[operation::kInput], loaded(Sharing::Input, variant.rows));
    }
    if (has_moved(operation::kWeights))
      map_weights(params_.b, problem_, operands[operation::kWeights], loaded(Sharing::Weights, variant.columns));
    set_addresses(params_.output, operands);
    if (variant.is_streaming()) {
      const auto map_results = variant.family == Family::Patch ? map_output_patches : map_output;
      if (has_moved(operands.size() - 1)) map_results(params_.y, problem_, operands.back(), variant.chunk);
      if (problem_.epilogue.has_residual && has_moved(operation::kResidual)) {
        const auto map_residual = problem_.enlargement.source_width > 0 ? map_enlarged : map_results;
        map_residual(params_.residual, problem_, operands[operation::kResidual], variant.chunk);
      }
    }
    std::ranges::copy(operands, mapped_.begin());
  }

  HopperParams params_;
  Problem problem_;
  Tactic tactic_;
  const Function& function_;
  std::array<void*, RowwiseMatMul::kOperands> mapped_{};
};

bool has_late_residual(const operation::IntegerProduct& /*product*/) { return false; }
bool has_late_residual(const auto& product) { return product.epilogue.is_late(); }

FunctionSlot function_of(KernelLoader& loader, const Variant& variant, bool is_late) {
  const std::string prefix = is_late ? "late_" : "";
  const std::string suffix = variant.dtype == DType::I8 ? "_int8" : "";
  switch (variant.family) {
    case Family::Fma: return loader.precompiled("product", Tier::Fma, variant.function);
    case Family::Turing: return loader.precompiled("product", Tier::Mma75, variant.function);
    case Family::Mma: return loader.precompiled("product" + suffix, Tier::Mma, variant.function);
    case Family::Triple: return loader.precompiled("triple", Tier::Mma, variant.function);
    case Family::Split: return loader.precompiled(prefix + "split" + suffix, Tier::Hopper, variant.function);
    case Family::Stream:
    case Family::Patch: break;
  }
  return loader.precompiled(formatted("{}stream_{}", prefix, variant.dtype), Tier::Hopper, variant.function);
}

FunctionSlot rowwise_function(KernelLoader& loader, const Variant& variant) {
  if (!variant.is_hopper()) return loader.precompiled("rowwise", Tier::Mma, variant.function);
  return loader.precompiled(formatted("rowwise_{}", variant.dtype), Tier::Hopper, variant.function);
}

template <class Product>
class ProductKernel final : public TunableKernel {
 public:
  ProductKernel(KernelLoader& loader, const Product& product, DType dtype)
      : product_(product),
        gpu_(loader.machine().gpu),
        gather_(loader.precompiled(kIsRowwise ? "rowwise" : "product", kIsRowwise ? Tier::Mma : Tier::Fma,
                                   formatted("gather_{}", dtype))) {
    for (const Variant* variant : variants_for(loader.machine(), dtype)) {
      if (kIsRowwise && variant->family == Family::Patch) continue;
      functions_.emplace(variant, kIsRowwise ? rowwise_function(loader, *variant)
                                             : function_of(loader, *variant, has_late_residual(product)));
    }
    if (functions_.empty()) fail(ErrorCode::Unsupported, "the GPU has no product kernels for {}", dtype);
  }

  [[nodiscard]] std::unique_ptr<Launch> bind(SymbolValues symbols) const override {
    const Problem problem = problem_of(product_, symbols);
    return launch(problem, ranked(problem, 1).front());
  }

  [[nodiscard]] std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const override {
    const Problem problem = problem_of(product_, symbols);
    std::vector<std::unique_ptr<Launch>> launches;
    for (const Tactic& tactic : ranked(problem, most)) launches.push_back(launch(problem, tactic));
    return launches;
  }

 private:
  static constexpr bool kIsRowwise = std::is_same_v<Product, RowwiseMatMul>;

  [[nodiscard]] std::vector<Tactic> ranked(const Problem& problem, size_t most) const {
    std::vector<Tactic> tactics;
    tactics.reserve(4 * functions_.size());
    for (const auto& [variant, function] : functions_) add_tactics(tactics, *variant, problem, gpu_);
    ensure(!tactics.empty(), "no product kernel fits the GPU's shared memory");
    std::vector<std::pair<double, size_t>> costs(tactics.size());
    for (size_t i = 0; i < tactics.size(); ++i) costs[i] = {estimate_microseconds(tactics[i], problem, gpu_), i};
    std::vector<Tactic> best(std::clamp<size_t>(most, 1, tactics.size()));
    std::ranges::partial_sort(costs, costs.begin() + std::ssize(best));
    for (size_t i = 0; i < best.size(); ++i) best[i] = tactics[costs[i].second];
    return best;
  }

  [[nodiscard]] std::unique_ptr<Launch> launch(const Problem& problem, const Tactic& tactic) const {
    const Function& function = *functions_.at(tactic.variant);
    if (tactic.variant->is_hopper()) return std::make_unique<HopperLaunch>(problem, tactic, function);
    return std::make_unique<TiledLaunch>(problem, tactic, function, *gather_);
  }

  Product product_;
  GpuProperties gpu_;
  FunctionSlot gather_;
  std::map<const Variant*, FunctionSlot> functions_;  // in the table's order
};

}  // namespace
}  // namespace product

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::MatMul& matmul) {
  return std::make_unique<product::ProductKernel<operation::MatMul>>(loader, matmul, matmul.dtype);
}

bool has_row_steps(const Machine& machine, DType dtype) { return is_half(dtype) && machine.tier >= Tier::Mma; }

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const RowwiseMatMul& matmul) {
  return std::make_unique<product::ProductKernel<RowwiseMatMul>>(loader, matmul, matmul.dtype);
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Conv& conv) {
  auto kernel = std::make_unique<product::ProductKernel<operation::Conv>>(loader, conv, conv.dtype);
  if (conv.merged_groups > 1) return with_groups_kept_apart(loader, conv, std::move(kernel));
  return kernel;
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const StridedConv& conv) {
  return std::make_unique<product::ProductKernel<StridedConv>>(loader, conv, conv.dtype);
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::IntegerProduct& integers) {
  ensure(!integers.depthwise && !integers.has_weight_zero_points && integers.padding == 0,
         "the GPU has no kernel for this integer product");
  return std::make_unique<product::ProductKernel<operation::IntegerProduct>>(loader, integers, DType::I8);
}

}  // namespace keel::cuda
