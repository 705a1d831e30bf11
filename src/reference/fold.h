// Computes small values while a graph is built: constants, and integer tensors whose elements are Dims. The second kind
// is what makes Shape-Gather-Concat-Reshape chains vanish.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace keel::reference {

// A Folder.
Value fold(Builder& builder, const Op& op, const Values& inputs, const Type& type);

// An op whose operands are each absent or is_constant().
Tensor evaluate_on_constants(const Op& op, const Values& inputs, const Type& type);

// The elements of a small integer or Bool value, if they are known as Dims.
std::optional<std::vector<Dim>> known_elements(Ref value);

}  // namespace keel::reference
