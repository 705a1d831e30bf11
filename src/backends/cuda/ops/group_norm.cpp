// Launches the kernels of kernels/group_norm.cu.
#include "backends/cuda/kernels/group_norm.h"

#include <algorithm>

#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

// Shorter strips leave more moments to combine, and longer ones lose precision.
constexpr int64_t kShortestStrip = 8;
constexpr int64_t kLongestStrip = 64;

class GroupNorm {
 public:
  GroupNorm(KernelLoader& loader, const operation::Norm& norm)
      : norm_(norm),
        lanes_(norm.columns.divisible_by(kGroupNormLanes) ? kGroupNormLanes : 1),
        multiprocessors_(loader.machine().gpu.multiprocessors),
        moments_(function(loader, formatted("group_moments_{}_{}", lanes_, type_tag(norm.input)))),
        lines_(function(loader, "group_lines")),
        apply_(
            function(loader, formatted("group_apply_{}_{}_{}", lanes_, type_tag(norm.input), type_tag(norm.output)))) {}

  std::vector<BoundWork> operator()(SymbolValues symbols) const {
    return {bind(symbols, 512), bind(symbols, 256), bind(symbols, 1024)};
  }

 private:
  // With strips that give a multiprocessor about this many threads.
  [[nodiscard]] BoundWork bind(SymbolValues symbols, int64_t threads) const {
    const int64_t rows = norm_.rows.evaluate(symbols);
    const int64_t channels = norm_.columns.evaluate(symbols);
    const int64_t pixels = norm_.grouping->pixels.evaluate(symbols);
    const int64_t groups = norm_.grouping->groups;
    const int64_t images = rows / pixels;
    const int64_t packs = index_sized(checked_mul(rows, channels), "elements") / lanes_;
    const int64_t strips =
        ceil_div(pixels, std::clamp(packs / (threads * multiprocessors_) / 4 * 4, kShortestStrip, kLongestStrip));
    const int64_t moments = images * strips * channels;
    const GroupNormParams sized{.threads = static_cast<int>(moments / lanes_),
                                .pixels = static_cast<int>(pixels),
                                .channels = static_cast<int>(channels),
                                .strips = product::make_divisor(strips),
                                .packs = product::make_divisor(channels / lanes_),
                                .groups = product::make_divisor(groups),
                                .width = product::make_divisor(channels / groups),
                                .epsilon = norm_.epsilon,
                                .activation = norm_.grouping->activation};
    const LaunchShape by_strips{.blocks = {ceil_div(sized.threads, kGroupNormThreads)}, .threads = {kGroupNormThreads}};
    const int64_t team = std::min<int64_t>(round_up(ceil_div(strips * channels / groups, 4), 32), 1024);
    const LaunchShape by_groups{.blocks = {images * groups}, .threads = {team}};
    return {.name = formatted("group norm/t{}", threads),
            .workspace_bytes = 2 * (moments + (images * channels)) * size_of(DType::F32),
            .run = [=, this](CudaStream& stream, Addresses operands, void* workspace) {
              GroupNormParams params = sized;
              params.x = operands[0];
              params.scale = static_cast<const float*>(operands[1]);
              params.shift = static_cast<const float*>(operands[2]);
              params.y = operands[3];
              params.means = static_cast<float*>(workspace);
              params.squares = params.means + moments;
              params.factors = params.squares + moments;
              params.offsets = params.factors + (images * channels);
              stream.launch(*moments_, by_strips, params);
              stream.launch(*lines_, by_groups, params);
              stream.launch(*apply_, by_strips, params);
            }};
  }

  static FunctionSlot function(KernelLoader& loader, const std::string& name) {
    return loader.precompiled("group_norm", Tier::Fma, name);
  }

  operation::Norm norm_;
  int64_t lanes_;
  int64_t multiprocessors_;
  FunctionSlot moments_, lines_, apply_;
};

}  // namespace

std::unique_ptr<Kernel> make_group_norm(KernelLoader& loader, const operation::Norm& norm) {
  return tunable_kernel(GroupNorm(loader, norm));
}

}  // namespace keel::cuda
