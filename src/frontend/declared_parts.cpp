#include "frontend/declared_parts.h"

#include <deque>

#include "base/format.h"

namespace keel {
namespace {

class Splitter {
 public:
  Splitter(const Declaration& value, std::vector<Declaration>& parts)
      : held_(std::make_shared<Held>(value)), parts_(parts) {}

  void split(bool is_input) {
    const Declaration& value = held_->value;
    if (value.container == Container::Tensor) {
      add("", value.element_type, tensor_shape());
    } else if (value.container == Container::Sequence) {
      add("", value.element_type, Axes(1));
      add(" (shapes)", kInteger, Axes{{}, {kShapeColumns}});
      if (is_input && is_given_rank(value)) add(" (rank)", kInteger, Axes());
    } else {
      add("", value.key_type, Axes(1));
      add(" (values)", value.element_type, Axes(value.container == Container::Map ? 1 : 2));
    }
    if (value.is_optional) add(" (presence)", static_cast<int64_t>(DType::Bool), Axes(1));
  }

 private:
  using Axes = std::vector<DeclaredDim>;
  static constexpr auto kInteger = static_cast<int64_t>(DType::I64);

  struct Held {
    Declaration value;
    std::deque<std::string> names;
  };

  [[nodiscard]] std::optional<Axes> tensor_shape() const {
    std::optional<Axes> shape = held_->value.shape;
    // What stands in for an absent tensor cannot share sizes with other inputs.
    for (size_t axis = 0; shape && held_->value.is_optional && axis < shape->size(); ++axis) (*shape)[axis].name = {};
    return shape;
  }

  void add(std::string_view suffix, int64_t element_type, std::optional<Axes> shape) {
    parts_.push_back({.name = held_->names.emplace_back(formatted("{}{}", held_->value.name, suffix)),
                      .element_type = element_type == kStringType ? kInteger : element_type,
                      .shape = std::move(shape),
                      .whole = {held_, &held_->value}});
  }

  std::shared_ptr<Held> held_;
  std::vector<Declaration>& parts_;
};

}  // namespace

bool is_plain(const Declaration& value) {
  return value.container == Container::Tensor && !value.is_optional && value.element_type != kStringType;
}

// Writers often declare scalars where they mean any shape.
bool is_given_rank(const Declaration& input) { return !input.shape || input.shape->empty(); }

void split_into_parts(std::vector<Declaration>& values, bool are_inputs) {
  std::vector<Declaration> parts;
  for (const Declaration& value : values) {
    const bool is_refused = value.container == Container::Other || (are_inputs && value.container == Container::Maps);
    if (is_refused) {
      parts.push_back({.name = value.name, .container = Container::Other});
    } else if (is_plain(value)) {
      parts.push_back(value);
    } else {
      Splitter(value, parts).split(are_inputs);
    }
  }
  values = std::move(parts);
}

std::vector<Whole> wholes_of(std::span<const Declaration> parts) {
  std::vector<Whole> wholes;
  for (size_t index = 0; index < parts.size(); ++index) {
    const Declaration* declared = parts[index].whole ? parts[index].whole.get() : &parts[index];
    if (wholes.empty() || wholes.back().declared != declared) wholes.push_back({declared, index, 0});
    ++wholes.back().part_count;
  }
  return wholes;
}

}  // namespace keel
