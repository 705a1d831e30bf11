#include "session/io/inferred_outputs.h"

namespace keel::session {
namespace {

// Empty unless the size is that of a named axis of an input.
std::string_view name_of(const Dim& size, const Signature& signature, const Plan& plan) {
  for (size_t index = 0; index < signature.inputs.size(); ++index) {
    const Shape& shape = plan.inputs[index].type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == size) return signature.inputs[index].shape->at(axis).name;
    }
  }
  return {};
}

}  // namespace

std::vector<Declaration> inferred_outputs(const Signature& signature, const Plan& plan) {
  std::vector<Declaration> outputs = signature.outputs;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Type& found = plan.outputs[index].type;
    Declaration& output = outputs[index];
    if (output.element_type == 0) output.element_type = static_cast<int64_t>(found.dtype);
    if (!output.shape) output.shape.emplace(found.shape.size());
    if (output.shape->size() != found.shape.size()) continue;
    for (size_t axis = 0; axis < found.shape.size(); ++axis) {
      DeclaredDim& dim = (*output.shape)[axis];
      if (dim.size >= 0) continue;
      if (found.shape[axis].is_constant()) {
        dim = {found.shape[axis].value()};
      } else if (dim.name.empty()) {
        dim.name = name_of(found.shape[axis], signature, plan);
      }
    }
  }
  return outputs;
}

}  // namespace keel::session
