// What the launches of the flash kernels and of those that split the keys have in common.
#pragma once

#include "backends/cuda/kernels/attention/split_params.h"
#include "backends/cuda/ops/attention_problem.h"
#include "backends/cuda/ops/shared_launch.h"
#include "backends/cuda/ops/simple_kernel.h"

namespace keel::cuda::attention {

// All that the choice of a tactic, and its grid, depend on.
struct Outline {
  int64_t batch = 0;
  int heads = 0, group = 0, queries = 0;
  int keys = 0;  // there may be fewer
  bool has_dense_rows = false;
  bool fits_tma = false;
  // A causal or sliding-window mask has such rows, which are worth reading once for all heads.
  bool has_shared_bias_rows = false;

  bool operator==(const Outline&) const = default;
};

// If the keys grow from step to step, they are rounded up, so that the outline changes only as they double.
Outline outline_of(const Problem& problem, bool keys_grow);

class AttentionLaunch : public SharedMemoryLaunch {
 public:
  explicit AttentionLaunch(const Outline& outline) : outline_(outline) {}

  [[nodiscard]] const Outline& outline() const { return outline_; }
  [[nodiscard]] virtual LaunchShape shape() const = 0;
  // The problem has the same outline.
  virtual void resize(const Problem& problem, const CacheStep& step) = 0;

  void run(Stream& stream, Addresses operands, void* workspace) final {
    run_with(CudaStream::of(stream), operands, workspace, {});
  }
  // If the prompt has jobs, it gives the queries, and the keys and values are its presents.
  virtual void run_with(CudaStream& stream, Addresses operands, void* workspace, const PromptParams& prompt) = 0;

 private:
  Outline outline_;
};

}  // namespace keel::cuda::attention
