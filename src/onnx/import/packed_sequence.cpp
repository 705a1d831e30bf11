#include "onnx/import/packed_sequence.h"

#include <algorithm>

#include "ir/build.h"

namespace keel::onnx {
namespace {

Value shape_row(Builder& builder, const Shape& shape) { return builder.sizes(table_row(shape), {1, kShapeColumns}); }

}  // namespace

std::vector<Dim> table_row(const Shape& shape) {
  if (std::ssize(shape) > kShapeColumns - kFirstSizeColumn) {
    fail(ErrorCode::Unsupported, "a tensor in a sequence has {} axes, and may have at most {}", shape.size(),
         kShapeColumns - kFirstSizeColumn);
  }
  std::vector<Dim> row = spliced(shape, 0, 0, {std::ssize(shape), product(shape)});
  row.resize(kShapeColumns, 1);
  return row;
}

std::vector<Type> empty_sequence_types(DType dtype) { return {{dtype, {0}}, {DType::I64, {0, kShapeColumns}}}; }

std::optional<Shape> common_shape(std::optional<Shape> a, const std::optional<Shape>& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  for (size_t axis = 0; axis < a->size(); ++axis) {
    if ((*a)[axis] != (*b)[axis]) (*a)[axis] = kVaries;
  }
  return a;
}

Form packed_form(const Item& sequence) {
  if (sequence.is(Container::Sequence)) return sequence.form;
  Form form{Container::Sequence, sequence.form.is_text, false, sequence.parts[0].shape()};
  for (const Value& element : sequence.parts) form.element_shape = common_shape(form.element_shape, element.shape());
  return form;
}

Item packed(const Item& sequence) {
  if (sequence.is(Container::Sequence)) return sequence;
  Values elements;
  Values rows;
  for (const Value& element : sequence.parts) {
    elements.push_back(flat(element));
    rows.push_back(shape_row(element.builder(), element.shape()));
  }
  return {packed_form(sequence), {concat(elements, 0), concat(rows, 0)}};
}

Item unstacked(Value x, bool is_text) {
  const Shape shape = subshape(x.shape(), 1, x.rank());
  return {{Container::Sequence, is_text, false, shape},
          {flat(x), broadcast(shape_row(x.builder(), shape), {x.dim(0), kShapeColumns})}};
}

Value shape_column(const Item& sequence, int64_t column) { return flat(slice(sequence.parts[1], 1, column, 1)); }

Dim length_of(const Item& sequence) {
  return sequence.is(Container::Tuple) ? std::ssize(sequence.parts) : sequence.parts[1].dim(0);
}

Item concatenated(const Items& sequences) {
  Items filled;
  std::ranges::copy_if(sequences, std::back_inserter(filled), [](const Item& each) { return length_of(each) != 0; });
  if (filled.size() <= 1) return filled.empty() ? Item({Container::Tuple}, {}) : filled[0];
  for (const Item& each : filled) {
    if (each.form.is_text != filled[0].form.is_text || each.parts[0].dtype() != filled[0].parts[0].dtype())
      fail(ErrorCode::InvalidModel, "the tensors of a sequence must all have one element type");
  }
  if (std::ranges::all_of(filled, [](const Item& each) { return each.is(Container::Tuple); })) {
    Item all(filled[0].form, {});
    for (const Item& each : filled) std::ranges::copy(each.parts, std::back_inserter(all.parts));
    return all;
  }
  Form form = packed_form(filled[0]);
  Values elements;
  Values rows;
  for (const Item& each : filled) {
    const Item part = packed(each);
    form.element_shape = common_shape(form.element_shape, part.form.element_shape);
    elements.push_back(part.parts[0]);
    rows.push_back(part.parts[1]);
  }
  return {form, {concat(elements, 0), concat(rows, 0)}};
}

}  // namespace keel::onnx
