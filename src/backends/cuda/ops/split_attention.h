// The launches of attention that splits the keys (kernels/attention/split.cuh), with a cache or without.
#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/ops/attention_launch.h"
#include "backends/cuda/ops/kernel_loader.h"

namespace keel::cuda::attention {

// Whether the kernels take vectors of this type and depth, on every tier.
bool has_split_kernel(DType dtype, int64_t depth);

// The end of the name of the kernel of KEEL_SPLIT_DEPTHS that takes them: "F16_64".
std::string split_suffix(DType dtype, int64_t depth);

class SplitKernels {
 public:
  // Sets the addresses from a launch's operands.
  using Pointer = void (*)(SplitParams& params, Addresses operands, const CudaStream& stream);

  // Those that gather read a cache that is coded or has beams.
  SplitKernels(KernelLoader& loader, DType dtype, int64_t depth, bool gathers = false);

  // Each is an AttentionLaunch, and the best comes first. With a cache, `step` has at most kTileKeys tokens; without,
  // it has none.
  [[nodiscard]] std::vector<std::unique_ptr<Launch>> launches(const Problem& problem, const Outline& outline,
                                                              const CacheStep& step, Pointer point, size_t most) const;

 private:
  class SplitLaunch;

  struct Tactic {
    int64_t warps = 0;
    int64_t parts = 1;
    bool is_cluster = false;
    int64_t groups = 1;       // of warps, each with kTileRows rows of its own
    double microseconds = 0;  // as estimated
  };

  // What a tactic makes of some sizes.
  struct Layout {
    int tile_rows = 0;
    int64_t head_tiles = 0;    // of one key-value head
    int64_t tiles = 0;         // in all
    int64_t record_bytes = 0;  // of one record for each row of a tile
    int64_t inbox_bytes = 0;
    int64_t shared_bytes = 0;
  };

  [[nodiscard]] Layout layout_of(const Outline& outline, const CacheStep& step, const Tactic& tactic) const;
  // In microseconds.
  [[nodiscard]] double estimate(const Layout& layout, const CacheStep& step, int64_t keys, const Tactic& tactic) const;
  [[nodiscard]] std::vector<Tactic> ranked(const Outline& outline, const KeyWindow& window,
                                           const CacheStep& step) const;

  Machine machine_;
  DType dtype_;
  bool uses_mma_, gathers_;
  int depth_;  // of the kernel
  std::string name_;
  FunctionSlot split_, merge_;
};

}  // namespace keel::cuda::attention
