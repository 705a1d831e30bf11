// Opsets 1 to 6. A node of one is rewritten in the form that later opsets gave its operator, so no lowering knows them.
#pragma once

#include <limits>

#include "onnx/import/item.h"

namespace keel::onnx {

constexpr int64_t kFirstModernOpset = 7;

// As in ONNX Runtime, a model that names no version of the default domain has the newest.
inline int64_t opset_in_force(const Model& model) {
  return model.opset != 0 ? model.opset : std::numeric_limits<int64_t>::max();
}

// Converters often name the oldest opset that has their operators, and yet write the later form. That is left as it is.
void upgrade_old_node(NodeProto& node, Items& inputs, int64_t opset, Builder& builder);

}  // namespace keel::onnx
