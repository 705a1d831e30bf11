// Launches the kernels of kernels/experts.
#include "backends/cuda/ops/experts.h"

#include <algorithm>
#include <array>
#include <bit>

#include "backends/cuda/kernels/experts/params.h"
#include "backends/cuda/ops/gemv.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

// Warps share rows of weights while a multiprocessor has at most this many, whose loads keep the memory busy. Packed
// rows are short, and gain less from that than the further blocks cost.
constexpr int64_t kMostDenseWarps = 16;
constexpr int64_t kMostPackedWarps = 8;
// Nor may a stage have more of each row of x, or the blocks would take too much shared memory.
constexpr int64_t kMostStageBytes = 2048;

class ExpertsLauncher {
 public:
  ExpertsLauncher(KernelLoader& loader, const ExpertProduct& form, const operation::Composite& op)
      : form_(form),
        chosen_(op.operands[ExpertProduct::kChosen].shape),
        dtype_(op.operands[ExpertProduct::kInput].dtype),
        multiprocessors_(loader.machine().gpu.multiprocessors),
        sort_(loader.precompiled("routing", Tier::Fma, "sort_choices")) {
    const operation::Operand& weights = op.operands[ExpertProduct::kWeights];
    const DType stored = form.bits == 0 ? weights.dtype : dtype_;
    const int64_t k = op.operands[ExpertProduct::kInput].shape[1].value();
    const int64_t blocks = form.bits == 0 ? 1 : weights.shape[2].value();
    const bool has_long_pieces = is_half(dtype_) && form.bits == 4 && k / blocks % 32 == 0;
    experts_ = weights.shape[0].value();
    piece_ = form.bits == 0 ? gemv::kVectorBytes / size_of(stored) : has_long_pieces ? 32 : 16;
    fixed_ = {.n = static_cast<int>(weights.shape[1].value()),
              .vectors = static_cast<int>(k * size_of(dtype_) / gemv::kVectorBytes),
              .pieces = static_cast<int>(k / piece_),
              .blocks = static_cast<int>(blocks),
              .pieces_per_block = product::make_divisor(k / blocks / piece_),
              .is_gated = form.swiglu.has_value(),
              .swiglu = form.swiglu.value_or(Swiglu())};
    index_sized(experts_ * fixed_.n * fixed_.pieces, "pieces of weights");
    for (const int large : {0, 1}) {
      functions_.at(large) =
          loader.precompiled("experts", gemv_tier(loader.machine(), dtype_),
                             formatted("experts_{}_{}_{}_{}", type_tag(stored),
                                       form.is_float4 ? "fp4" : std::to_string(form.bits), piece_, large));
    }
  }

  BoundWork operator()(SymbolValues symbols) const {
    const int64_t choices = keel::product(chosen_).evaluate(symbols);
    index_sized(checked_mul(choices, fixed_.n), "elements");
    const auto tiling_for = [&](bool large) { return experts::tiling_of(is_half(dtype_), form_.bits != 0, large); };
    // From here on, many experts would have two small groups.
    const bool is_large = 4 * choices > 3 * experts_ * tiling_for(false).rows;
    const experts::Tiling tiling = tiling_for(is_large);
    const bool is_sorted = choices > experts::kMostUnsorted;
    const int64_t groups = is_sorted ? std::min(choices, experts_ + (choices / tiling.rows)) : choices;

    experts::Params sized = fixed_;
    sized.choices = static_cast<int>(choices);
    sized.choices_per_row = product::make_divisor(chosen_[1].evaluate(symbols));
    const int64_t stages = ceil_div(sized.pieces, 4 * tiling.steps);
    const int64_t warps = std::min(choices, experts_) * ceil_div(sized.n, tiling.columns());
    const int64_t stage_bytes = size_of(dtype_) * piece_ * 4 * tiling.steps;
    const int64_t most_warps = (form_.bits == 0 ? kMostDenseWarps : kMostPackedWarps) * multiprocessors_;
    const int64_t most_split = std::min({int64_t{is_large ? 1 : experts::kWarps}, stages, kMostStageBytes / stage_bytes,
                                         std::max<int64_t>(most_warps / warps, 1)});
    sized.split_shift = std::bit_width(static_cast<unsigned>(most_split)) - 1;
    const int64_t split = int64_t{1} << sized.split_shift;
    sized.stages = static_cast<int>(ceil_div(stages, split));
    sized.blocks_per_group = product::make_divisor(ceil_div(sized.n * split, experts::kWarps * tiling.columns()));
    sized.buffer_bytes = static_cast<int>(tiling.rows * ((split * stage_bytes) + experts::kRowPadding));
    const LaunchShape shape{.blocks = {index_sized(groups * sized.blocks_per_group.value, "blocks")},
                            .threads = {experts::kThreads},
                            .shared_bytes = std::max(int64_t{2} * sized.buffer_bytes,
                                                     size_of(DType::F32) * tiling.rows * tiling.sums_pitch())};
    const int64_t members = index_sized(groups * tiling.rows, "choices");
    return {.name = formatted("experts_{}_{}_{}", type_tag(dtype_), format_tag(), tiling.rows),
            .workspace_bytes = is_sorted ? ((2 * groups) + members + choices) * size_of(DType::I32) : 0,
            .run =
                [=, this](CudaStream& stream, Addresses operands, void* workspace) {
                  experts::Params params = with_addresses(sized, operands);
                  if (is_sorted) sort(stream, params, groups, tiling.rows, workspace);
                  stream.launch(*functions_.at(is_large ? 1 : 0), shape, params);
                },
            .shared_bytes = shape.shared_bytes};
  }

 private:
  [[nodiscard]] std::string format_tag() const {
    if (form_.bits == 0) return "dense";
    return form_.is_float4 ? "fp4" : formatted("int{}", form_.bits);
  }

  static experts::Params with_addresses(experts::Params params, Addresses operands) {
    params.x = operands[ExpertProduct::kInput];
    params.chosen = static_cast<const int64_t*>(operands[ExpertProduct::kChosen]);
    params.weights = {static_cast<const char*>(operands[ExpertProduct::kWeights]), operands[ExpertProduct::kScales],
                      static_cast<const char*>(operands[ExpertProduct::kZeroPoints])};
    params.bias = static_cast<const float*>(operands[ExpertProduct::kBias]);
    params.y = operands[ExpertProduct::kResult];
    return params;
  }

  // Also gives `params` the groups.
  void sort(CudaStream& stream, experts::Params& params, int64_t count, int rows, void* workspace) const {
    auto* groups = static_cast<experts::Group*>(workspace);
    auto* members = reinterpret_cast<int*>(groups + count);
    stream.launch(*sort_, {.threads = {experts::kSortThreads}, .shared_bytes = experts_ * size_of(DType::I32)},
                  experts::SortParams{params.chosen, groups, members, members + (count * rows), params.choices,
                                      static_cast<int>(experts_), static_cast<int>(count), rows});
    params.groups = groups;
    params.members = members;
  }

  ExpertProduct form_;
  Shape chosen_;
  DType dtype_;
  int64_t multiprocessors_;
  int64_t experts_ = 0;
  int64_t piece_ = 0;
  experts::Params fixed_;
  FunctionSlot sort_;
  std::array<FunctionSlot, 2> functions_;  // for small groups and for large ones
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const ExpertProduct& form, const operation::Composite& op) {
  return simple_kernel(ExpertsLauncher(loader, form, op));
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const ExpertRouting& form, const operation::Composite& op) {
  const operation::Operand& scores = op.operands[ExpertRouting::kScores];
  const std::string name = formatted("route_{}", type_tag(scores.dtype));
  return simple_kernel([=, route = loader.precompiled("routing", Tier::Fma, name)](SymbolValues symbols) {
    const int64_t experts = scores.shape[1].value();
    const LaunchShape shape{.blocks = {scores.shape[0].evaluate(symbols)}, .threads = {round_up(experts, 32)}};
    return BoundWork{
        .name = name, .run = [=](CudaStream& stream, Addresses operands, void* /*workspace*/) {
          stream.launch(*route, shape,
                        experts::RouteParams{operands[ExpertRouting::kScores], operands[ExpertRouting::kWeights],
                                             static_cast<int64_t*>(operands[ExpertRouting::kChosen]),
                                             static_cast<float*>(operands[ExpertRouting::kShares]),
                                             static_cast<int>(experts), static_cast<int>(form.count), form.normalises});
        }};
  });
}

}  // namespace keel::cuda
