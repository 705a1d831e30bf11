// A composite is one node that stands for a subgraph, its body. The body is its definition, the reference evaluator's
// way to compute it, the count of its work, and what runs where no kernel takes it.
//
// The importer makes composites of operators that deserve a kernel. A back end's patterns take those, or make their
// own, by giving them a KernelKind (plan/composite.h).
#pragma once

#include <memory>

#include "base/composite_kind.h"
#include "base/function_ref.h"
#include "ir/builder.h"

namespace keel {

// Builds a composite's results from stand-ins for its operands, which are never constant. Absent operands stay absent.
// It may require conditions of sizes, and loop as often as sizes say, but may have no other effect.
using BodyWriter = FunctionRef<Values(const Values& operands)>;

// At least one operand is present. See op::Composite for `applies`.
Values add_composite(std::shared_ptr<const CompositeKind> kind, const Values& operands, BodyWriter write_body,
                     const Dim& applies = 1);
// With a body that exists already.
Values add_composite(const op::Composite& composite, const Values& operands);

// Adds the nodes of the body to the operands' graph.
Values inline_body(const op::Composite& composite, const Values& operands);

// Null unless the op is a composite of that kind.
template <class Kind>
const Kind* kind_of(const Op& op) {
  const auto* composite = std::get_if<op::Composite>(&op);
  return composite != nullptr ? dynamic_cast<const Kind*>(composite->kind.get()) : nullptr;
}

template <class Kind>
const Kind* kind_of(Ref value) {
  return value.node() != nullptr ? kind_of<Kind>(value.node()->op) : nullptr;
}

}  // namespace keel
