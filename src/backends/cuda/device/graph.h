// Builds a CUDA graph that is one chain of work.
//
// Nodes are added directly instead of being captured from a stream, because a capture is broken by any other thread
// of the program that synchronises the device.
#pragma once

#include <cstdint>
#include <memory>

#include "backends/cuda/device/gpu.h"

namespace keel::cuda {

// The context must be current.
class GraphBuilder {
 public:
  explicit GraphBuilder(CUcontext context);

  // `cluster` is the launch's cluster attribute, or null.
  void add_kernel(const Function& function, const CUlaunchConfig& config, const CUlaunchAttribute* cluster,
                  void** arguments);
  void add_copy(void* to, const void* from, int64_t bytes);
  void add_zero_fill(void* memory, int64_t bytes);

  [[nodiscard]] std::shared_ptr<CUgraphExec_st> instantiate() const;

 private:
  void append(CUgraphNode node, bool is_kernel, bool waits);

  CUcontext context_;
  std::shared_ptr<CUgraph_st> graph_;
  CUgraphNode last_ = nullptr;
  bool last_is_kernel_ = false;
};

}  // namespace keel::cuda
