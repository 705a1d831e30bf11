// What the frames of one context share.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "runtime/binding.h"
#include "runtime/request.h"
#include "runtime/working_memory.h"

namespace keel::runtime {

struct RunState {
  const ModelPlan& model;
  Device& device;
  std::unique_ptr<Stream> stream;
  std::vector<int64_t> symbols;
  WorkingMemory working_memory;
  // Nothing in it outlives a segment's steps, so one serves every segment at every depth.
  Block scratch;
  std::vector<StepTiming>* timings = nullptr;  // set while profiling
  SegmentProbe* probe = nullptr;               // set while tuning or verifying
  const Guard* refuted = nullptr;              // the assumption that ended the run
  // Large results of host steps, which the CPU's kernels read where they lie until the run ends.
  std::map<const HostCall*, std::vector<Tensor>> host_results;
  bool is_host = device.info().is_host;

  char* reserve(Block& block, int64_t bytes) { return working_memory.reserve(block, device, *stream, bytes); }
  char* extend(Block& block, int64_t used, int64_t bytes) {
    return working_memory.extend(block, device, *stream, used, bytes);
  }
  // Throws if finished work met a bad index.
  void check_faults() const {
    if (const uint32_t fault = stream->take_fault(); fault != 0)
      throw Error(ErrorCode::InvalidArgument, model.faults.at(fault - 1), true);
  }
  [[nodiscard]] bool kernels_can_use(const Memory& memory, DType dtype) const {
    // Both alignments are powers of two.
    return (memory.on_device || is_host) && memory.data != nullptr &&
           (reinterpret_cast<uintptr_t>(memory.data) & (std::max(model.alignment, size_of(dtype)) - 1)) == 0;
  }
};

}  // namespace keel::runtime
