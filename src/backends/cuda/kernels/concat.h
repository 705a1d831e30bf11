// The parameters of the kernels that join many tensors side by side. They are named concat_BYTES, after the unit in
// which they copy.
#pragma once

#include <cstdint>

namespace keel::cuda {

constexpr int kConcatThreads = 256;
constexpr int kConcatRows = 8;     // of one column, for each thread
constexpr int kConcatParts = 256;  // of one launch, whose parameters may take 4 KiB

// Part i is dense, and fills the columns of y from starts[i] up to starts[i + 1].
struct ConcatParams {
  const void* parts[kConcatParts] = {};
  uint32_t starts[kConcatParts + 1] = {};
  uint32_t count = 0;
  void* y = nullptr;
  uint32_t rows = 0;
  uint32_t columns = 0;  // of all of y
};

}  // namespace keel::cuda
