// Sizes for the axes that neither a model nor its user has fixed. Each starts at what is usual for its role, and moves
// to the nearest round size that the model's own nodes accept.
#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "keelrt/shapes.h"
#include "tools/common/host_tensor.h"
#include "tools/common/random_tensor.h"

namespace keelrt::tools {

struct ShapeGuess {
  std::vector<Shape> shapes;     // of every input
  std::vector<size_t> deciding;  // the first input with each size that was guessed; their shapes decide the others'
  RunSizes sizes;
  bool is_refused = false;  // whether the model is known to fail at these shapes
};

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;
};

// `known` has a shape for each input, with -1 for each size to guess. `image` is 0 unless the model names its own.
ShapeGuess guess_shapes(std::span<const TensorInfo> inputs, std::span<const Shape> known, ImageSize image,
                        keel::FunctionRef<KeelrtShapeFit(std::span<const Shape>)> fit_of);

}  // namespace keelrt::tools
