// Patterns of element-wise nodes, in the spellings that exporters use. Each accepts an absent Ref, and yields one if
// it does not match.
#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"

namespace keel::passes {

// The operand of a one-operand Map.
Ref operand_of(MapOp op, Ref value);

struct WithScalar {
  Ref other;
  double scalar = 0;
};

// `other op scalar`, in either order if op commutes.
WithScalar with_scalar(MapOp op, Ref value);

// other * scalar, written as a product or a quotient. The scalar is finite and not 0.
WithScalar as_scaled(Ref value);

// Between float32 and a half type.
bool is_float_cast(Ref value);

struct Through {
  bool float_casts = false;
  bool scales = false;
};

// What a value was before any views, and before whatever else is asked for.
Ref behind_views(Ref value, Through also = {});

// The activation that `value` is of x, if it is one. Its constants must be right to float32's precision.
std::optional<Activation> match_activation(Ref value, Ref x);

struct GeluLikeness {
  Ref curve;          // the erf or tanh, if the value is x times that plus a constant
  std::string fault;  // empty if the value is GELU
};

GeluLikeness compare_with_gelu(Ref value, Ref x);

}  // namespace keel::passes
