// QMoE's MXFP4 weights, which ONNX Runtime stores transposed.
#pragma once

#include "base/tensor.h"

namespace keel::onnx {

// From U8 [matrix, row, column / 2] to [matrix, column, row / 2], where each byte has two fields, the first in its
// lower half. The rows are even in number.
Tensor with_fields_transposed(const Tensor& bytes);

}  // namespace keel::onnx
