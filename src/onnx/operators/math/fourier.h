// The discrete Fourier transform of any length, as the composite of ir/fourier.h. In its body, a short one is a product
// with a table of sines and cosines. A long one is split into such products by Cooley and Tukey's method, after
// Bluestein's has given it a length that can be split.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

struct FourierTransform {
  Dim length;       // the signal is padded with zeros up to this
  Dim frequencies;  // how many are wanted, from the first
  bool is_inverse = false;
};

// x is [..., time, 1 or 2], and the result [..., frequency, 2]. `factors` is F64, and scales each time or all alike.
Value fourier_transform(NodeContext& node, Value x, const FourierTransform& transform, Value factors);

}  // namespace keel::onnx
