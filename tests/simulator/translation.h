// An operation that was compiled for the GPU, as one that the CPU's kernels take.
#pragma once

#include <vector>

#include "compiler/target.h"

namespace keel::simulator {

// One axis of the CPU's dense copy of an operand.
struct Walk {
  Dim extent, stride;
};

// An operand that the CPU needs as dense float32.
struct StagedOperand {
  size_t index = 0;
  DType dtype = DType::F16;
  std::vector<Walk> axes;
};

struct Translation {
  Operation operation;
  std::vector<StagedOperand> staged;
  std::vector<Dim> aligned_bytes;  // the sizes and strides that must be multiples of the GPU's alignment
};

Translation translate(const Operation& operation);

}  // namespace keel::simulator
