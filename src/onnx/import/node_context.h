// What a lowering sees of its ONNX node. Every accessor reports a missing or ill-typed part as an error.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/build.h"
#include "onnx/import/import.h"
#include "onnx/import/scope.h"

namespace keel::onnx {

using Integers = std::vector<int64_t>;
using Dims = std::vector<Dim>;

class NodeContext {
 public:
  NodeContext(const NodeProto& node, Scope& scope, Items inputs)
      : node_(node),
        scope_(scope),
        inputs_(std::move(inputs)),
        read_(node.attributes.size()),
        read_inputs_(inputs_.size()) {}

  [[nodiscard]] int64_t opset() const { return scope_.state().opset; }
  [[nodiscard]] Scope& scope() const { return scope_; }
  [[nodiscard]] Builder& builder() const { return scope_.builder(); }

  // Asking counts as reading, since the lowering then knows of the input.
  [[nodiscard]] bool has_input(size_t index) const;
  [[nodiscard]] Value input(size_t index) const;
  [[nodiscard]] Value input(size_t index, int least_rank) const;
  // Absent if it was left out.
  [[nodiscard]] Value optional_input(size_t index) const { return has_input(index) ? input(index) : Value(); }
  // An input with exactly one element, as a scalar.
  [[nodiscard]] Value scalar_input(size_t index) const;
  // All from `first` on; none may be left out.
  [[nodiscard]] Values inputs(size_t first = 0) const;
  // For the operators that take more than tensors of numbers. An input that is left out is Nothing.
  [[nodiscard]] const Items& items() const;
  [[nodiscard]] const Item& item(size_t index) const;
  [[nodiscard]] size_t output_count() const { return node_.outputs.size(); }
  [[nodiscard]] bool wants_output(size_t index) const {
    return index < output_count() && !node_.outputs[index].empty();
  }

  // Lowers another operator with this node's attributes.
  Values lower_as(std::string_view name, const Values& inputs);

  // T is one of AttributeValue's types.
  template <class T>
  std::optional<T> find(std::string_view name) {
    const AttributeValue* value = find_value(name);
    if (value == nullptr) return std::nullopt;
    if (!std::holds_alternative<T>(*value))
      fail(ErrorCode::InvalidModel, "the attribute \"{}\" has the wrong type", name);
    return std::get<T>(*value);
  }
  template <class T>
  T required(std::string_view name) {
    std::optional<T> value = find<T>(name);
    if (!value) fail(ErrorCode::InvalidModel, "the attribute \"{}\" is missing", name);
    return std::move(*value);
  }
  // A tensor of numbers or of strings.
  std::optional<NamedTensor> find_constant(std::string_view name);
  int64_t integer(std::string_view name, int64_t otherwise) { return find<int64_t>(name).value_or(otherwise); }
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  float real(std::string_view name, float otherwise) { return find<float>(name).value_or(otherwise); }
  // The first of `choices` is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  // For an attribute that cannot change the result of inference.
  void ignore(std::string_view name) { find_value(name); }
  // The same for an input.
  void ignore_input(size_t index) const;
  // An input or an attribute that no one read would be silently disobeyed.
  void check_all_read() const;

  // An input that decides ranks or axes, and so must be known while compiling.
  [[nodiscard]] Tensor constant_input(size_t index) const;
  [[nodiscard]] int64_t constant_integer(size_t index) const;
  // A list that older opsets give as an attribute and newer ones as an input.
  std::optional<Integers> integers(std::string_view attribute, size_t input_index);
  std::optional<Dims> dims(std::string_view attribute, size_t input_index);
  // The elements of an integer or Bool value. If they are not known as Dims, they are read in the middle of the run.
  [[nodiscard]] Dims dims(Value value) const;
  [[nodiscard]] Dim dim(Value value) const;
  // Requires the number not to be negative.
  [[nodiscard]] Dim as_size(const Dim& number) const;

 private:
  const AttributeValue* find_value(std::string_view name);

  const NodeProto& node_;
  Scope& scope_;
  Items inputs_;
  std::vector<bool> read_;
  mutable std::vector<bool> read_inputs_;
};

// ONNX's axes may count from the end.
int to_axis(int64_t axis, int rank);
// Distinct, in the order given.
std::vector<int> to_axes(const Integers& axes, int rank);
// For operators to which neither the order nor a repetition matters. Ascending.
std::vector<int> to_axis_set(const Integers& axes, int rank);

// Consecutive parts of an axis, which they must cover.
Values split_into(NodeContext& node, Value x, int axis, Dims sizes);

// A size that decides a rank. If the inputs' shapes decide it, the model is compiled once they are known.
int64_t fixed_size(const Dim& size, std::string_view what);

// The elements of an integer or Bool value, as NodeContext::dims gives them.
Dims read_dims(Scope& scope, Value value, Range range = {-kDimLimit, kDimLimit});

}  // namespace keel::onnx
