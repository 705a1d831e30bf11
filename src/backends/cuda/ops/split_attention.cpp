#include "backends/cuda/ops/split_attention.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/checked.h"

namespace keel::cuda::attention {
namespace {

#define KEEL_SPLIT_DEPTH(type, depth) depth,
constexpr std::array kSplitDepths{KEEL_SPLIT_DEPTHS(KEEL_SPLIT_DEPTH, )};
constexpr int64_t kMostKeyParts = 32;

int split_depth(int64_t depth) { return *std::ranges::lower_bound(kSplitDepths, depth); }

}  // namespace

bool has_split_kernel(DType dtype, int64_t depth) {
  return register_type(dtype) == DType::F32 && depth > 0 && depth % 8 == 0 && depth <= kSplitDepths.back();
}

std::string split_suffix(DType dtype, int64_t depth) { return formatted("{}_{}", type_tag(dtype), split_depth(depth)); }

class SplitKernels::SplitLaunch final : public AttentionLaunch {
 public:
  SplitLaunch(const SplitKernels& kernels, const Problem& problem, const Outline& outline, const CacheStep& step,
              const Tactic& tactic, Pointer point)
      : AttentionLaunch(outline),
        kernels_(kernels),
        layout_(kernels.layout_of(outline, step, tactic)),
        params_{.common = problem.params,
                .cache = {.step = step},
                .kv_heads = product::make_divisor(problem.kv_heads()),
                .tiles = product::make_divisor(layout_.head_tiles),
                .parts = product::make_divisor(tactic.parts),
                .tile_rows = layout_.tile_rows,
                .group_bits = std::countr_zero(static_cast<uint64_t>(tactic.groups)),
                .inbox_bytes = static_cast<int>(layout_.inbox_bytes)},
        tactic_(tactic),
        point_(point) {
    // Many deep tiles are already enough to keep the memory busy.
    const bool is_busy = !kernels.gathers_ && kernels.depth_ > 64 &&
                         2 * layout_.tiles * tactic.parts > kernels.machine_.gpu.multiprocessors;
    if (outline.has_dense_rows) params_.lookahead = is_busy ? 1 : 2;
  }

  void resize(const Problem& problem, const CacheStep& step) override {
    params_.common = problem.params;
    params_.cache.step = step;
  }

  [[nodiscard]] std::string name() const override {
    return formatted("{}/w{}/k{}{}{}", kernels_.name_, tactic_.warps, tactic_.parts,
                     tactic_.groups > 1 ? formatted("/r{}", tactic_.groups * kTileRows) : "",
                     tactic_.is_cluster ? "/cluster" : "");
  }

  [[nodiscard]] int64_t shared_bytes() const override { return layout_.shared_bytes; }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return merges_later() ? layout_.tiles * tactic_.parts * layout_.record_bytes : 0;
  }

  [[nodiscard]] LaunchShape shape() const override {
    return {.blocks = {layout_.tiles * tactic_.parts},
            .threads = {32 * tactic_.warps},
            .shared_bytes = layout_.shared_bytes,
            .cluster = {tactic_.is_cluster ? tactic_.parts : 1}};
  }

  void run_with(CudaStream& stream, Addresses operands, void* workspace, const PromptParams& prompt) override {
    point_(params_, operands, stream);
    params_.partials = static_cast<float*>(workspace);
    if (prompt.jobs > 0) {
      params_.cache = prompt;
      params_.common.lengths = nullptr;
    }
    stream.launch(*kernels_.split_, shape(), params_);
    if (!merges_later()) return;
    stream.launch(*kernels_.merge_,
                  {.blocks = {layout_.tiles, ceil_div(layout_.tile_rows, kTileRows)},
                   .threads = {int64_t{32} * std::min(layout_.tile_rows, kTileRows)}},
                  params_);
  }

 private:
  [[nodiscard]] bool merges_later() const { return tactic_.parts > 1 && !tactic_.is_cluster; }

  const SplitKernels& kernels_;
  Layout layout_;
  SplitParams params_;
  Tactic tactic_;
  Pointer point_;
};

SplitKernels::SplitKernels(KernelLoader& loader, DType dtype, int64_t depth, bool gathers)
    : machine_(loader.machine()),
      dtype_(dtype),
      uses_mma_(is_half(dtype) && machine_.tier >= Tier::Mma),
      gathers_(gathers),
      depth_(gathers && is_half(dtype) && !uses_mma_ ? kSplitDepths.back() : split_depth(depth)),
      merge_(loader.precompiled("split_attention", Tier::Fma, "merge_parts_" + split_suffix(dtype, depth_))) {
  name_ =
      formatted("split_{}{}_{}", gathers ? "gathering_" : "", uses_mma_ ? "mma" : "fma", split_suffix(dtype, depth_));
  split_ = loader.precompiled("split_attention", uses_mma_ ? Tier::Mma : Tier::Fma, name_);
}

std::vector<std::unique_ptr<Launch>> SplitKernels::launches(const Problem& problem, const Outline& outline,
                                                            const CacheStep& step, Pointer point, size_t most) const {
  std::vector<std::unique_ptr<Launch>> found;
  for (const Tactic& tactic : ranked(outline, problem.params.window, step)) {
    found.push_back(std::make_unique<SplitLaunch>(*this, problem, outline, step, tactic, point));
    if (found.size() >= most) break;
  }
  return found;
}

SplitKernels::Layout SplitKernels::layout_of(const Outline& outline, const CacheStep& step,
                                             const Tactic& tactic) const {
  const int64_t rows = int64_t{outline.queries} * outline.group;
  const int64_t tile_rows = std::min(rows, tactic.groups * kTileRows);
  const int64_t head_tiles = ceil_div(rows, tactic.groups * kTileRows);
  const int64_t record_bytes = tile_rows * record_floats(depth_) * int64_t{sizeof(float)};
  const int64_t inbox_bytes = tactic.is_cluster ? kInboxHeaderBytes + (tactic.parts * record_bytes) : 0;
  const int64_t vectors = (tile_rows * query_row_bytes(depth_)) +
                          (int64_t{2} * step.limits.tokens * step.depth * size_of(dtype_)) +
                          (gathers_ ? 2 * int64_t{sizeof(float)} * step.depth : 0);
  return {.tile_rows = static_cast<int>(tile_rows),
          .head_tiles = head_tiles,
          .tiles = outline.batch * (outline.heads / outline.group) * head_tiles,
          .record_bytes = record_bytes,
          .inbox_bytes = inbox_bytes,
          .shared_bytes = inbox_bytes + std::max(vectors, tactic.warps / tactic.groups * record_bytes)};
}

// The constants are fitted to an H100.
double SplitKernels::estimate(const Layout& layout, const CacheStep& step, int64_t keys, const Tactic& tactic) const {
  // The length in use is not known, and a large cache is seldom full.
  constexpr int64_t kUsualKeys = 4096;
  constexpr double kBytesPerMultiprocessor = 19e3;
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  keys = std::min(keys, kUsualKeys);
  const int64_t multiprocessors = machine_.gpu.multiprocessors;
  const int64_t blocks = layout.tiles * tactic.parts;
  int64_t resident =
      multiprocessors * (gathers_ ? 1 : resident_split_blocks(uses_mma_, depth_)) * kMaxWarps / tactic.warps;
  // Clusters of four or more leave some multiprocessors unused.
  if (tactic.is_cluster && tactic.parts > 2) resident = resident * 10 / 11;
  const double turn = 0.7 + ((uses_mma_ ? 0.35 : 1.0) * depth_ / 64);
  const double start = 2 * real(ceil_div(layout.tile_rows + (2 * step.limits.tokens), tactic.warps));
  const int64_t turns = ceil_div(keys, tactic.parts * (tactic.warps / tactic.groups) * kTileKeys);
  const double latency = real(ceil_div(blocks, resident)) * (start + (turn * real(turns)));
  // The blocks of one head run together, so all but the first find its keys in the L2 cache.
  const double reads = real(layout.tiles) * (0.2 + (0.8 / real(std::max<int64_t>(layout.head_tiles, 1))));
  const double transfer =
      reads * real(keys * 2 * step.depth * size_of(dtype_)) / (kBytesPerMultiprocessor * real(multiprocessors));
  const double work = std::hypot(latency, transfer);
  if (!tactic.is_cluster) return work + (tactic.parts == 1 ? 0 : 3.5 + (0.05 * real(tactic.parts)));
  // Clusters fill the GPU unevenly.
  return (work * (blocks > multiprocessors ? 1.25 : 1)) + (0.1 * real(tactic.parts));
}

std::vector<SplitKernels::Tactic> SplitKernels::ranked(const Outline& outline, const KeyWindow& window,
                                                       const CacheStep& step) const {
  const int64_t keys = std::min<int64_t>(outline.keys, window.behind + window.ahead + outline.queries);
  const int64_t rows = int64_t{outline.queries} * outline.group;
  std::vector<Tactic> tactics;
  const auto add = [&](Tactic tactic) {
    const Layout layout = layout_of(outline, step, tactic);
    tactic.microseconds = estimate(layout, step, keys, tactic);
    if (layout.shared_bytes <= machine_.gpu.shared_bytes_per_block) tactics.push_back(tactic);
  };
  for (const int64_t warps : {8, 4}) {
    // A prompt is bound by arithmetic, and gains nothing from groups.
    for (int64_t groups = 1;
         groups <= (outline.queries > kTileKeys ? 1 : warps) && groups / 2 * kTileRows < std::max<int64_t>(rows, 1);
         groups *= 2) {
      const Tactic whole{.warps = warps, .groups = groups};
      const int64_t tiles = layout_of(outline, step, whole).tiles;
      add(whole);
      for (int64_t parts = 2; parts <= kMostKeyParts * groups; parts *= 2) {
        if (parts / 2 * (warps / groups) * kTileKeys >= keys || parts * tiles > 8 * machine_.gpu.multiprocessors) break;
        if (machine_.tier == Tier::Hopper && parts <= kMaxClusterParts) add({warps, parts, true, groups});
        add({warps, parts, false, groups});
      }
    }
  }
  std::ranges::stable_sort(tactics, {}, &Tactic::microseconds);
  return tactics;
}

}  // namespace keel::cuda::attention
