#include "backends/cuda/ops/split_attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/ops/shared_launch.h"
#include "base/checked.h"

namespace keel::cuda::attention {
namespace {

#define KEEL_SPLIT_DEPTH(type, depth) depth,
constexpr std::array kSplitDepths{KEEL_SPLIT_DEPTHS(KEEL_SPLIT_DEPTH, )};
constexpr int64_t kMostKeyParts = 32;

int split_depth(int64_t depth) { return *std::ranges::lower_bound(kSplitDepths, depth); }

int64_t row_tiles(const Problem& problem, const SplitParams& params) {
  return problem.batch * params.kv_heads.value * params.tiles.value;
}

}  // namespace

bool has_split_kernel(DType dtype, int64_t depth) {
  return register_type(dtype) == DType::F32 && depth > 0 && depth % 8 == 0 && depth <= kSplitDepths.back();
}

std::string split_suffix(DType dtype, int64_t depth) { return formatted("{}_{}", type_tag(dtype), split_depth(depth)); }

class SplitKernels::SplitLaunch final : public SharedMemoryLaunch {
 public:
  SplitLaunch(const SplitKernels& kernels, const SplitParams& params, int64_t tiles, const Tactic& tactic,
              Pointer point)
      : kernels_(kernels), params_(params), tiles_(tiles), tactic_(tactic), point_(point) {
    params_.parts = product::make_divisor(tactic.parts);
    const Params& common = params.common;
    // Many deep tiles are already enough to keep the memory busy.
    const bool is_busy =
        !kernels.gathers_ && kernels.depth_ > 64 && 2 * tiles * tactic.parts > kernels.machine_.gpu.multiprocessors;
    if (common.k.row_stride == common.depth && common.v.row_stride == common.value_depth)
      params_.lookahead = is_busy ? 1 : 2;
    params_.inbox_bytes = static_cast<int>(kernels.inbox_bytes(params, tactic));
  }

  [[nodiscard]] std::string name() const override {
    return formatted("{}/w{}/k{}{}", kernels_.name_, tactic_.warps, tactic_.parts,
                     tactic_.is_cluster ? "/cluster" : "");
  }

  [[nodiscard]] int64_t shared_bytes() const override { return kernels_.shared_bytes(params_, tactic_); }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return merges_later() ? tiles_ * tactic_.parts * kernels_.record_bytes(params_) : 0;
  }

  void run(Stream& queue, Addresses operands, void* workspace) override {
    CudaStream& stream = CudaStream::of(queue);
    point_(params_, operands, stream);
    params_.partials = static_cast<float*>(workspace);
    stream.launch(*kernels_.split_,
                  {.blocks = {tiles_ * tactic_.parts},
                   .threads = {32 * tactic_.warps},
                   .shared_bytes = shared_bytes(),
                   .cluster = {tactic_.is_cluster ? tactic_.parts : 1}},
                  params_);
    if (merges_later())
      stream.launch(*kernels_.merge_, {.blocks = {tiles_}, .threads = {int64_t{32} * params_.tile_rows}}, params_);
  }

 private:
  [[nodiscard]] bool merges_later() const { return tactic_.parts > 1 && !tactic_.is_cluster; }

  const SplitKernels& kernels_;
  SplitParams params_;
  int64_t tiles_;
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

std::vector<std::unique_ptr<Launch>> SplitKernels::launches(const Problem& problem, const CacheStep& step,
                                                            Pointer point, size_t most) const {
  const Params& common = problem.params;
  const int64_t rows = int64_t{common.queries} * common.group.value;
  const SplitParams params{.common = common,
                           .step = step,
                           .kv_heads = product::make_divisor(problem.kv_heads()),
                           .tiles = product::make_divisor(ceil_div(rows, kTileRows)),
                           .tile_rows = static_cast<int>(std::min<int64_t>(rows, kTileRows))};
  std::vector<std::unique_ptr<Launch>> found;
  for (const Tactic& tactic : ranked(problem, params)) {
    found.push_back(std::make_unique<SplitLaunch>(*this, params, row_tiles(problem, params), tactic, point));
    if (found.size() >= most) break;
  }
  return found;
}

int64_t SplitKernels::record_bytes(const SplitParams& params) const {
  return int64_t{params.tile_rows} * record_floats(depth_) * int64_t{sizeof(float)};
}

int64_t SplitKernels::inbox_bytes(const SplitParams& params, const Tactic& tactic) const {
  return tactic.is_cluster ? kInboxHeaderBytes + (tactic.parts * record_bytes(params)) : 0;
}

int64_t SplitKernels::shared_bytes(const SplitParams& params, const Tactic& tactic) const {
  const int64_t vectors = (int64_t{params.tile_rows} * query_row_bytes(depth_)) +
                          (int64_t{2} * params.step.limits.tokens * params.step.depth * size_of(dtype_)) +
                          (gathers_ ? 2 * int64_t{sizeof(float)} * params.step.depth : 0);
  return inbox_bytes(params, tactic) + std::max(vectors, tactic.warps * record_bytes(params));
}

// The constants are fitted to an H100.
double SplitKernels::estimate(const SplitParams& params, int64_t tiles, int64_t keys, const Tactic& tactic) const {
  // The length in use is not known, and a large cache is seldom full.
  constexpr int64_t kUsualKeys = 4096;
  constexpr double kBytesPerMultiprocessor = 19e3;
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  keys = std::min(keys, kUsualKeys);
  const int64_t multiprocessors = machine_.gpu.multiprocessors;
  const int64_t resident =
      multiprocessors * (gathers_ ? 1 : resident_split_blocks(uses_mma_, depth_)) * kMaxWarps / tactic.warps;
  const double step = 0.7 + ((uses_mma_ ? 0.35 : 1.0) * depth_ / 64);
  const double start = 2 * real(ceil_div(params.tile_rows + (2 * params.step.limits.tokens), tactic.warps));
  const double latency = real(ceil_div(tiles * tactic.parts, resident)) *
                         (start + (step * real(ceil_div(keys, tactic.parts * tactic.warps * kTileKeys))));
  const double transfer = real(tiles * keys * 2 * params.common.depth * size_of(dtype_)) /
                          (kBytesPerMultiprocessor * real(multiprocessors));
  const double work = std::hypot(latency, transfer);
  if (!tactic.is_cluster) return work + (tactic.parts == 1 ? 0 : 3.5 + (0.05 * real(tactic.parts)));
  // Clusters fill the GPU unevenly.
  return (work * (tiles * tactic.parts > multiprocessors ? 1.25 : 1)) + (0.1 * real(tactic.parts));
}

std::vector<SplitKernels::Tactic> SplitKernels::ranked(const Problem& problem, const SplitParams& params) const {
  const Params& common = problem.params;
  const int64_t keys = std::min<int64_t>(common.keys, common.window.behind + common.window.ahead + common.queries);
  const int64_t tiles = row_tiles(problem, params);
  const int64_t multiprocessors = machine_.gpu.multiprocessors;
  std::vector<Tactic> tactics;
  for (const int64_t warps : {8, 4}) {
    tactics.push_back({warps});
    for (int64_t parts = 2; parts <= kMostKeyParts; parts *= 2) {
      if (parts / 2 * warps * kTileKeys >= keys || parts * tiles > 8 * multiprocessors) break;
      if (machine_.tier == Tier::Hopper && parts <= kMaxClusterParts) tactics.push_back({warps, parts, true});
      tactics.push_back({warps, parts});
    }
  }
  std::erase_if(tactics, [&](const Tactic& tactic) {
    return shared_bytes(params, tactic) > machine_.gpu.shared_bytes_per_block;
  });
  // A cache that grows by copying is bound in each step, so each estimate is made only once.
  for (Tactic& tactic : tactics) tactic.microseconds = estimate(params, tiles, keys, tactic);
  std::ranges::stable_sort(tactics, {}, &Tactic::microseconds);
  return tactics;
}

}  // namespace keel::cuda::attention
