// An operation that was compiled for the GPU, as one that the CPU's kernels take.
#pragma once

#include <vector>

#include "compiler/target.h"

namespace keel::simulator {

// An operand that the CPU needs as float32.
struct HalfOperand {
  size_t index = 0;
  DType dtype = DType::F16;
  Dim size;
};

struct Translation {
  Operation operation;
  std::vector<HalfOperand> halves;
  std::vector<Dim> aligned_bytes;  // the sizes and strides that must be multiples of the GPU's alignment
};

Translation translate(const Operation& operation);

}  // namespace keel::simulator
