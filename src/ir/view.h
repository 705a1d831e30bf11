// Values as strided views of other values.
#pragma once

#include <optional>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"

namespace keel {

// Element (i, j, ...) lies at offset + i * strides[0] + j * strides[1] + ... in a dense base. An axis of literal size 1
// has stride 0.
struct Layout {
  Dim offset;
  std::vector<Dim> strides;
};

struct View {
  ValueId base = kAbsent;
  Layout layout;
};

Layout dense_layout(const Shape& shape);
bool is_dense(const Layout& layout, const Shape& shape);

// The layout of a view op's result, given its operand's. A reshape that merges axes which are not adjacent in memory
// has none.
std::optional<Layout> layout_after(const Op& op, Layout layout, const Shape& from, const Shape& to);

// Follows view ops back to the first value that is not one, or that `is_base` accepts.
std::optional<View> view_of(Ref value, FunctionRef<bool(ValueId)> is_base);

}  // namespace keel
