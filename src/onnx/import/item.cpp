#include "onnx/import/item.h"

#include <algorithm>

#include "ir/build.h"
#include "onnx/import/packed_sequence.h"

namespace keel::onnx {
namespace {

// Forgets the sizes that data decides, since each holds only within one branch or iteration.
Shape lasting(Shape shape) {
  for (Dim& size : shape) size = size.depends_on_data() ? kVaries : size;
  return shape;
}

}  // namespace

Item::Item(Value tensor, bool is_text) {
  if (!tensor) return;
  form = {Container::Tensor, is_text};
  parts = {tensor};
}

Dim Item::is_present() const {
  if (is(Container::Nothing)) return 0;
  return presence ? min(presence.dim(0), 1) : 1;
}

Item Item::unwrapped() const {
  constexpr const char* kMessage = "an optional that it reads has no value";
  if (is(Container::Nothing)) throw Error(ErrorCode::InvalidModel, kMessage);
  if (presence) presence.builder().require(is_present(), kMessage);
  return {form, parts};
}

void Item::expect_tensor() const {
  if (!is(Container::Tensor)) fail(ErrorCode::InvalidModel, "it is given {} where it needs a tensor", description());
}

void Item::expect_sequence() const {
  if (!is(Container::Tuple) && !is(Container::Sequence))
    fail(ErrorCode::InvalidModel, "it is given {} where it needs a sequence", description());
}

Value Item::tensor() const {
  expect_tensor();
  return presence ? unwrapped().parts[0] : parts[0];
}

std::string_view Item::description() const {
  switch (form.container) {
    case Container::Tensor: return form.is_text ? "a tensor of strings" : "a tensor of numbers";
    case Container::Sequence:
    case Container::Tuple: return form.is_text ? "a sequence of strings" : "a sequence";
    case Container::Map: return "a map";
    case Container::Maps: return "a sequence of maps";
    default: return "no value";
  }
}

Value blank(Builder& builder, Type type) {
  for (Dim& size : type.shape) size = size == kVaries ? 0 : size;
  return broadcast(builder.scalar(type.dtype, 0), type.shape);
}

Value presence_of(Builder& builder, const Item& item) {
  return item.presence ? item.presence : blank(builder, {DType::Bool, {item.is_present()}});
}

MergedForm::MergedForm(const Item& first)
    : form_(first.form), is_optional_(first.presence || first.is(Container::Nothing)) {
  if (first.is(Container::Sequence) || (first.is(Container::Tuple) && !first.parts.empty())) {
    form_ = packed_form(first);
    if (form_.element_shape) form_.element_shape = lasting(*form_.element_shape);
    blanks_ = empty_sequence_types(first.parts[0].dtype());
    return;
  }
  for (const Value& part : first.parts) blanks_.push_back({part.dtype(), lasting(part.shape())});
}

bool MergedForm::widen(const Item& other) {
  const MergedForm seen(other);
  const MergedForm before = *this;
  const auto says_less = [](const Form& a, const Form& b) {
    return a.container == Container::Nothing || (a.container == Container::Tuple && b.container == Container::Sequence);
  };
  if (says_less(form_, seen.form_)) {
    *this = seen;
  } else if (!says_less(seen.form_, form_)) {
    const bool has_elements = form_.container != Container::Tuple;
    if (form_.container != seen.form_.container ||
        (has_elements && (form_.is_text != seen.form_.is_text || form_.has_text_keys != seen.form_.has_text_keys))) {
      fail(ErrorCode::InvalidModel, "a value is {} on one path and {} on another", Item(form_, {}).description(),
           other.description());
    }
    form_.element_shape = common_shape(form_.element_shape, seen.form_.element_shape);
  }
  is_optional_ = before.is_optional_ || seen.is_optional_;
  return form_ != before.form_ || is_optional_ != before.is_optional_;
}

void MergedForm::append_parts(Builder& builder, const Item& item, Values& parts) const {
  if (item.parts.empty()) {
    for (const Type& type : blanks_) parts.push_back(blank(builder, type));
  } else {
    std::ranges::copy(item.is(Container::Tuple) ? packed(item).parts : item.parts, std::back_inserter(parts));
  }
  if (is_optional_) parts.push_back(presence_of(builder, item));
}

Item MergedForm::take(std::span<const Value>& parts) const {
  Item item(form_, Values(parts.begin(), parts.begin() + std::ssize(blanks_)));
  if (is_optional_) item.presence = parts[blanks_.size()];
  parts = parts.subspan(blanks_.size() + (is_optional_ ? 1 : 0));
  return item;
}

}  // namespace keel::onnx
