// Col2Im, which adds up overlapping blocks into an image, as a composite.
#pragma once

#include <string>
#include <vector>

#include "base/composite_kind.h"
#include "shape/dim.h"

namespace keel {

// From columns[batch, channels * taps..., positions...] to images[batch, channels, size...]. Along each axis, an
// element is added at position * stride - pad + tap * dilation, if that lies inside.
class Col2Im final : public CompositeKind {
 public:
  struct Axis {
    Dim size, positions, pad;
    int64_t taps = 1, stride = 1, dilation = 1;
  };

  [[nodiscard]] std::string name() const override { return "col2im"; }

  std::vector<Axis> axes;
};

}  // namespace keel
