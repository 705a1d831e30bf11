#include "piecewise/datum.h"

#include <algorithm>

#include "base/checked.h"
#include "ir/copy_value.h"
#include "onnx/import/scope.h"

namespace keel::piecewise {

int64_t Array::bytes() const { return checked_mul(checked_product(shape), size_of(dtype)); }

Array Array::view(int64_t first, Sizes its_shape) const {
  const int64_t offset = checked_mul(first, size_of(dtype));
  Array part{dtype, std::move(its_shape), {memory, static_cast<char*>(memory.get()) + offset}};
  ensure(!constant && offset >= 0 && part.bytes() <= bytes() - offset, "a view lies outside its tensor");
  return part;
}

Array constant_array(Ref value) {
  Builder builder;
  const Value copy = copied_into(builder, value);
  return {value.dtype(), evaluate(value.shape(), {}), nullptr, std::make_shared<const Graph>(builder.finish({copy}))};
}

Array constant_array(const Tensor& tensor) {
  Builder builder;
  return constant_array(builder.constant(tensor));
}

bool are_same(const Constant& a, const Constant& b) {
  if (a == b || !a || !b) return a == b;
  const auto is_same_node = [](const Node& x, const Node& y) { return x.inputs == y.inputs && x.op == y.op; };
  return std::ranges::equal(a->values, b->values, {}, &ValueInfo::type, &ValueInfo::type) &&
         std::ranges::equal(a->nodes, b->nodes, is_same_node);
}

const Array& Datum::tensor() const {
  onnx::Item(form, {}).expect_tensor();
  return parts[0];
}

bool Datum::is_sequence() const { return form.container == Container::Sequence || form.container == Container::Tuple; }

Datum tensor_datum(Array array, bool is_text) { return {{Container::Tensor, is_text}, {std::move(array)}}; }

}  // namespace keel::piecewise
