// What the back ends' kinds for ir/recurrent_layer.h have in common.
#pragma once

#include "ir/recurrent_layer.h"
#include "plan/composite.h"

namespace keel::passes {

// `Base` is a back end's subclass of KernelKind.
template <class Base>
class RecurrentKind : public Base {
 public:
  explicit RecurrentKind(const CellRules& rules) : layer_(rules) {}

  [[nodiscard]] const CellRules& rules() const { return layer_.rules; }
  [[nodiscard]] std::string name() const override { return layer_.name(); }

  // One matmul for each step and direction.
  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override {
    const Shape& sequence = op.results[0].shape;
    return operation::MatMul{.dtype = DType::F32,
                             .batch = sequence[0] * sequence[2],
                             .m = sequence[1],
                             .n = sequence[3] * gate_count(rules().cell),
                             .k = sequence[3]};
  }

 private:
  RecurrentLayer layer_;
};

}  // namespace keel::passes
