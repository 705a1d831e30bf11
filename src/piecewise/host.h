// What every part of a run in pieces works with: the session's services and the model's nodes.
#pragma once

#include "onnx/format/model.h"
#include "source/pieces.h"

namespace keel::piecewise {

struct Host : PieceHost {
  const onnx::Model& model;
};

}  // namespace keel::piecewise
