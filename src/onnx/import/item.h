// What a name in an ONNX graph stands for. The IR has only tensors of numbers, so any other value is a few of those and
// a note of how to read them.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "onnx/format/model.h"

namespace keel::onnx {

// In Form::element_shape, a size that may differ between the elements.
constexpr int64_t kVaries = -1;

struct Form {
  Container container = Container::Nothing;
  bool is_text = false;  // the elements, or a map's values, are ids of strings
  bool has_text_keys = false;
  std::optional<Shape> element_shape;  // of a Sequence whose elements all have one rank

  bool operator==(const Form&) const = default;
};

struct Item {
  Item() = default;
  // An absent tensor gives Nothing.
  Item(Value tensor, bool is_text = false);
  Item(Form its_form, Values its_parts) : form(std::move(its_form)), parts(std::move(its_parts)) {}

  [[nodiscard]] bool is(Container container) const { return form.container == container; }
  // A condition.
  [[nodiscard]] Dim is_present() const;
  // Itself, but no longer optional. The run fails if it has no value.
  [[nodiscard]] Item unwrapped() const;
  // These fail for any other kind of value.
  void expect_tensor() const;
  void expect_sequence() const;
  // Fails for anything but a tensor, or an optional one.
  [[nodiscard]] Value tensor() const;
  // "a sequence"
  [[nodiscard]] std::string_view description() const;

  Form form;
  Values parts;    // see Container
  Value presence;  // only for an optional: a Bool vector with one element if there is a value, else with none
};

using Items = std::vector<Item>;

// Stands in for a value that is absent or empty. Sizes that vary are 0.
Value blank(Builder& builder, Type type);

// The presence of an item, even if it is not optional.
Value presence_of(Builder& builder, const Item& item);

// Where items meet, after the branches of an If or between the iterations of a Loop, they pass as the same list of
// tensors. This is the narrowest such list that fits all that it has been shown.
class MergedForm {
 public:
  explicit MergedForm(const Item& first);

  // Returns whether it had to change.
  bool widen(const Item& other);
  void append_parts(Builder& builder, const Item& item, Values& parts) const;
  // Takes its parts from the front.
  Item take(std::span<const Value>& parts) const;

 private:
  Form form_;  // a Tuple only while every sequence has been empty
  bool is_optional_ = false;
  std::vector<Type> blanks_;
};

}  // namespace keel::onnx
