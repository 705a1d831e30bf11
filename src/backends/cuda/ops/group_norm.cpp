// Launches the kernels of kernels/group_norm.cu.
#include "backends/cuda/ops/group_norm.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "backends/cuda/kernels/group_norm.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

// Shorter strips leave more moments to combine, and longer ones lose precision.
constexpr int64_t kShortestStrip = 8;
constexpr int64_t kLongestStrip = 64;
constexpr int64_t kSectorBytes = 32;
constexpr int64_t kMostGridRows = 65535;

struct NormSizes {
  int64_t images, pixels, channels, groups, bias_stride;
};

// How the one-launch form divides an image.
struct Bundling {
  int64_t groups, packs;  // of a bundle
  int64_t blocks;         // that share a bundle
  int64_t strips;         // of a block
  int64_t length;         // of the longest strip
};

class GroupNorm {
 public:
  GroupNorm(KernelLoader& loader, const operation::Norm& norm, std::optional<Dim> bias_stride)
      : norm_(norm),
        bias_stride_(std::move(bias_stride)),
        lanes_(norm.columns.divisible_by(kGroupNormLanes) ? kGroupNormLanes : 1),
        machine_(loader.machine()),
        moments_(function(loader, formatted("group_moments_{}_{}", lanes_, type_tag(norm.input)))),
        lines_(function(loader, "group_lines")),
        apply_(
            function(loader, formatted("group_apply_{}_{}_{}", lanes_, type_tag(norm.input), type_tag(norm.output)))),
        whole_(
            function(loader, formatted("group_norm_{}_{}_{}", lanes_, type_tag(norm.input), type_tag(norm.output)))) {}

  std::vector<BoundWork> operator()(SymbolValues symbols) const {
    const int64_t rows = norm_.rows.evaluate(symbols);
    const int64_t pixels = norm_.grouping->pixels.evaluate(symbols);
    const NormSizes sizes{rows / pixels, pixels, norm_.columns.evaluate(symbols), norm_.grouping->groups,
                          bias_stride_ ? bias_stride_->evaluate(symbols) : 0};
    index_sized(checked_mul(rows, sizes.channels), "elements");
    std::vector<std::pair<double, BoundWork>> ways;
    for (const int64_t threads : {512, 256, 1024})
      ways.emplace_back(microseconds_in_passes(sizes), in_passes(sizes, threads));
    for (const Bundling& bundling : bundlings(sizes))
      ways.emplace_back(microseconds_at_once(sizes, bundling), at_once(sizes, bundling));
    std::ranges::stable_sort(ways, {}, &std::pair<double, BoundWork>::first);
    std::vector<BoundWork> works;
    works.reserve(ways.size());
    for (auto& way : ways) works.push_back(std::move(way.second));
    return works;
  }

 private:
  [[nodiscard]] std::vector<Bundling> bundlings(const NormSizes& sizes) const {
    const int64_t width = sizes.channels / sizes.groups;
    int64_t groups = lanes_ / std::gcd(width, lanes_);
    const auto can_double = [&](int64_t count) { return count < kMostBundleGroups && sizes.groups % (2 * count) == 0; };
    while (groups * width * size_of(norm_.input) < kSectorBytes && can_double(groups)) groups *= 2;
    std::vector<Bundling> found;
    add_bundlings(sizes, groups, found);
    if (can_double(groups)) add_bundlings(sizes, 2 * groups, found);
    return found;
  }

  void add_bundlings(const NormSizes& sizes, int64_t groups, std::vector<Bundling>& found) const {
    const int64_t packs = sizes.channels / sizes.groups * groups / lanes_;
    if (packs > kBundleThreads || sizes.images * sizes.groups / groups > kMostGridRows) return;
    for (const int64_t blocks : {1, 2, 3, 4, 6, kMostBundleBlocks}) {
      const int64_t strips = std::min(kBundleThreads / packs, ceil_div(sizes.pixels, blocks));
      const int64_t length = ceil_div(sizes.pixels, strips * blocks);
      if (length <= kLongestStrip) found.push_back({groups, packs, blocks, strips, length});
      if (length == 1 || machine_.tier != Tier::Hopper) return;
    }
  }

  [[nodiscard]] double packs_per_multiprocessor(const NormSizes& sizes) const {
    return static_cast<double>(sizes.images * sizes.pixels * sizes.channels) /
           static_cast<double>(lanes_ * machine_.gpu.multiprocessors);
  }

  // The two estimates are fitted to an H100.
  [[nodiscard]] double microseconds_in_passes(const NormSizes& sizes) const {
    return 8 + (0.0024 * packs_per_multiprocessor(sizes));
  }

  [[nodiscard]] double microseconds_at_once(const NormSizes& sizes, const Bundling& bundling) const {
    const int64_t blocks = sizes.images * sizes.groups / bundling.groups * bundling.blocks;
    // Larger clusters leave some multiprocessors without work.
    const int64_t usable = ceil_div(machine_.gpu.multiprocessors * (bundling.blocks > 2 ? 3 : 4), 4);
    const double wave = 2.9 + (0.53 * static_cast<double>(bundling.length));
    const double meeting = bundling.blocks > 1 ? 0.3 + (0.35 * static_cast<double>(bundling.blocks)) : 0;
    const double partial_lines = 0.0041 * packs_per_multiprocessor(sizes) / static_cast<double>(bundling.packs);
    return 1.2 + meeting + (static_cast<double>(ceil_div(blocks, usable)) * wave) + partial_lines;
  }

  [[nodiscard]] GroupNormParams params_of(const NormSizes& sizes, int64_t strips) const {
    return {.bias_stride = static_cast<int>(sizes.bias_stride),
            .threads = static_cast<int>(sizes.images * strips * sizes.channels / lanes_),
            .pixels = static_cast<int>(sizes.pixels),
            .channels = static_cast<int>(sizes.channels),
            .strips = product::make_divisor(strips),
            .packs = product::make_divisor(sizes.channels / lanes_),
            .groups = product::make_divisor(sizes.groups),
            .width = product::make_divisor(sizes.channels / sizes.groups),
            .epsilon = norm_.epsilon,
            .activation = norm_.grouping->activation};
  }

  [[nodiscard]] GroupNormParams with_addresses(GroupNormParams params, Addresses operands) const {
    params.x = operands[0];
    params.scale = static_cast<const float*>(operands[1]);
    params.shift = static_cast<const float*>(operands[2]);
    params.bias = bias_stride_ ? operands[3] : nullptr;
    params.y = operands.back();
    return params;
  }

  [[nodiscard]] BoundWork at_once(const NormSizes& sizes, const Bundling& bundling) const {
    const GroupNormParams sized = params_of(sizes, std::min(bundling.strips * bundling.blocks, sizes.pixels));
    const GroupBundle bundle{.packs = product::make_divisor(bundling.packs),
                             .per_image = product::make_divisor(sizes.groups / bundling.groups),
                             .warps = product::make_divisor(kBundleThreads / 32 / bundling.groups),
                             .strips = static_cast<int>(bundling.strips)};
    const LaunchShape shape{.blocks = {bundling.blocks, sizes.images * bundle.per_image.value},
                            .threads = {kBundleThreads},
                            .cluster = {bundling.blocks}};
    return {.name = formatted("group norm/g{}/b{}", bundling.groups, bundling.blocks),
            .run = [=, this](CudaStream& stream, Addresses operands, void* /*workspace*/) {
              stream.launch(*whole_, shape, with_addresses(sized, operands), bundle);
            }};
  }

  // With strips that give a multiprocessor about this many threads.
  [[nodiscard]] BoundWork in_passes(const NormSizes& sizes, int64_t threads) const {
    const int64_t lines = sizes.images * sizes.channels;
    const int64_t length = lines * sizes.pixels / lanes_ / (threads * machine_.gpu.multiprocessors) / 4 * 4;
    const int64_t strips = ceil_div(sizes.pixels, std::clamp(length, kShortestStrip, kLongestStrip));
    const int64_t moments = lines * strips;
    const GroupNormParams sized = params_of(sizes, strips);
    const LaunchShape by_strips{.blocks = {ceil_div(sized.threads, kGroupNormThreads)}, .threads = {kGroupNormThreads}};
    const int64_t team = std::min<int64_t>(round_up(ceil_div(strips * sized.width.value, 4), 32), 1024);
    const LaunchShape by_groups{.blocks = {sizes.images * sizes.groups}, .threads = {team}};
    return {.name = formatted("group norm/t{}", threads),
            .workspace_bytes = 2 * (moments + lines) * size_of(DType::F32),
            .run = [=, this](CudaStream& stream, Addresses operands, void* workspace) {
              GroupNormParams params = with_addresses(sized, operands);
              params.means = static_cast<float*>(workspace);
              params.squares = params.means + moments;
              params.factors = params.squares + moments;
              params.offsets = params.factors + lines;
              stream.launch(*moments_, by_strips, params);
              stream.launch(*lines_, by_groups, params);
              stream.launch(*apply_, by_strips, params);
            }};
  }

  static FunctionSlot function(KernelLoader& loader, const std::string& name) {
    return loader.precompiled("group_norm", Tier::Fma, name);
  }

  operation::Norm norm_;
  std::optional<Dim> bias_stride_;
  int64_t lanes_;
  Machine machine_;
  FunctionSlot moments_, lines_, apply_, whole_;
};

}  // namespace

std::unique_ptr<Kernel> make_group_norm(KernelLoader& loader, const operation::Norm& norm) {
  return tunable_kernel(GroupNorm(loader, norm, std::nullopt));
}

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const BiasedGroupNorm& op) {
  return tunable_kernel(GroupNorm(loader, op.norm, op.bias_stride));
}

}  // namespace keel::cuda
