// Sums of weighted rows of a table, as the operators that interpolate between an image's pixels take them.
#pragma once

#include <string>

#include "ir/build.h"
#include "ir/composite.h"

namespace keel {

// y[point..., channel] = sum over taps of weights[point...] * table[rows[point...], channel]
//
// The operands are the table, and then the I64 rows and the weights of each tap, which broadcast to the points. The
// rows lie within the table, unless it is empty.
class WeightedRows final : public CompositeKind {
 public:
  [[nodiscard]] std::string name() const override { return "weighted_rows"; }
};

// The body, if `combine` is Add. A tap without weight brings in no infinity or NaN.
inline Value combine_weighted_rows(const Values& operands, MapOp combine = MapOp::Add) {
  Value result;
  for (size_t tap = 1; tap < operands.size(); tap += 2) {
    const Value picked = gather(operands[0], 0, operands[tap]);
    const Value weights = with_unit_axis(operands[tap + 1], operands[tap + 1].rank());
    const Value term = where(equal(weights, 0.0), 0.0, picked * weights);
    result = result ? binary(combine, result, term) : term;
  }
  return result;
}

}  // namespace keel
