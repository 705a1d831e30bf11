#include "reference/fold.h"

#include <algorithm>
#include <numeric>

#include "reference/primitives.h"

namespace keel::reference {
namespace {

using Dims = std::vector<Dim>;

constexpr int64_t kMostFolded = op::Constant::kMostFoldedElements;
constexpr int64_t kMostTracked = 64;

bool is_small(const Shape& shape, int64_t most) {
  return is_static(shape) && std::ranges::all_of(shape, [&](const Dim& dim) { return dim.value() <= most; }) &&
         product(shape).value() <= most;
}

bool is_trackable(const Type& type) {
  return (type.dtype == DType::I64 || type.dtype == DType::I32 || type.dtype == DType::Bool) &&
         is_small(type.shape, kMostTracked);
}

Value fold_constants(Builder& builder, const Op& op, const Values& inputs, const Type& type) {
  if (!is_small(type.shape, kMostFolded)) return {};
  // A broadcast is cheaper to keep than its result.
  if (is<op::Broadcast>(op) && !is_trackable(type)) return {};
  // Quantised weights are never folded to int32, however few they are, so that the passes can still recognise int8
  // GEMMs.
  if (is<op::Cast>(op) && type.dtype == DType::I32 && Grid{inputs[0].dtype()}.is_quantised() && inputs[0].rank() > 1 &&
      inputs[0].size() != 1)
    return {};
  const auto is_foldable = [](const Value& input) {
    return !input || (input.as<op::Constant>() != nullptr && is_small(input.shape(), kMostFolded));
  };
  if (!std::ranges::all_of(inputs, is_foldable)) return {};
  return builder.constant(evaluate_on_constants(op, inputs, type));
}

// Exports fill tables of anchors with chains of scatters. Each is computed at once, so that a chain takes linear time.
// The builder keeps every table until it finishes, so the rest of a long chain is left to the next pass, or to the run.
Value fold_scatter(Builder& builder, const Op& op, const Values& inputs, const Type& type) {
  constexpr int64_t kMostScattered = int64_t{1} << 14;
  constexpr int64_t kMostKeptBytes = int64_t{16} << 20;
  const auto is_foldable = [](const Value& input) {
    return input.is_constant() && is_small(input.shape(), kMostScattered);
  };
  if (!is<op::Scatter>(op) || builder.scattered_bytes >= kMostKeptBytes || !std::ranges::all_of(inputs, is_foldable))
    return {};
  const Tensor table = evaluate_on_constants(op, inputs, type);
  builder.scattered_bytes += std::ssize(table.bytes());
  return builder.constant(table);
}

// Applies a data-movement op to elements that are known as Dims, by evaluating it on their indices.
Dims moved(const Op& op, const Values& inputs, const std::vector<Dims>& known, const Type& type) {
  Dims table{0};  // what a Gather reads outside its operand
  Tensors numbers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<int64_t> elements(known[i].size());
    std::iota(elements.begin(), elements.end(), std::ssize(table));
    if (is<op::Gather>(op) && i == 1) elements = keel::evaluate(known[i], {});
    numbers.push_back(Tensor::of(DType::I64, keel::evaluate(inputs[i].shape(), {}), elements));
    table.insert(table.end(), known[i].begin(), known[i].end());
  }
  Dims result;
  for (const int64_t number : evaluate(op, numbers, {DType::I64, type.shape}, {}).integers())
    result.push_back(table[number]);
  return result;
}

std::optional<Dim> apply(MapOp op, bool on_bools, const Dims& x) {
  const Dim& a = x[0];
  const Dim& b = x.back();
  // Rounds towards zero.
  const auto quotient = [&] { return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b); };
  const auto only_if = [](bool condition, const Dim& result) {
    return condition ? std::optional(result) : std::nullopt;
  };
  switch (op) {
    case MapOp::Neg: return -a;
    case MapOp::Abs: return max(a, -a);
    case MapOp::Add: return a + b;
    case MapOp::Sub: return a - b;
    case MapOp::Mul: return a * b;
    case MapOp::Div: return only_if(b.range().low >= 0, quotient());
    case MapOp::Rem: return only_if(b.range().low > 0, a - quotient() * b);
    case MapOp::Min: return min(a, b);
    case MapOp::Max: return max(a, b);
    case MapOp::Not: return only_if(on_bools, 1 - a);
    case MapOp::And: return only_if(on_bools, min(a, b));
    case MapOp::Or: return only_if(on_bools, max(a, b));
    case MapOp::Equal: return is_equal(a, b);
    case MapOp::Less: return is_less(a, b);
    case MapOp::LessEqual: return is_at_most(a, b);
    case MapOp::Select: return select(a, x[1], b);
    default: return std::nullopt;
  }
}

std::optional<Dims> mapped(MapOp op, const Values& inputs, std::vector<Dims> known, const Type& type) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    known[i] = inputs[i].rank() == 0 ? Dims(product(type.shape).value(), known[i][0])
                                     : moved(op::Broadcast{}, {inputs[i]}, {known[i]}, type);
  }
  Dims result;
  for (size_t element = 0; element < known[0].size(); ++element) {
    Dims operands;
    for (const Dims& operand : known) operands.push_back(operand[element]);
    // Tensor arithmetic wraps where a Dim's would fail, so huge numbers are left to it.
    const auto is_huge = [](const Dim& dim) {
      return dim.is_constant() && (dim.value() > kDimLimit || dim.value() < -kDimLimit);
    };
    if (std::ranges::any_of(operands, is_huge)) return std::nullopt;
    const std::optional<Dim> value = apply(op, inputs.back().dtype() == DType::Bool, operands);
    if (!value) return std::nullopt;
    result.push_back(*value);
  }
  return result;
}

std::optional<Dims> tracked(const Op& op, const Values& inputs, const Type& type) {
  std::vector<Dims> known;
  for (const Value& input : inputs) {
    std::optional<Dims> elements = input ? known_elements(input) : std::nullopt;
    if (!elements) return std::nullopt;
    known.push_back(std::move(*elements));
  }
  if (const auto* map = std::get_if<op::Map>(&op)) return mapped(map->op, inputs, known, type);
  if (is_movement(op) && (!is<op::Gather>(op) || is_static(known[1]))) return moved(op, inputs, known, type);
  if (is<op::Cast>(op)) {
    for (Dim& element : known[0]) {
      if (type.dtype == DType::Bool) element = 1 - is_equal(element, 0);
    }
    return known[0];
  }
  const auto* reduce = std::get_if<op::Reduce>(&op);
  if (reduce != nullptr && reduce->op == ReduceOp::Product && product(type.shape) == 1) return Dims{product(known[0])};
  return std::nullopt;
}

// Constant indices into a symbolic axis need a guard, but no check of each element.
Value fold_check(Builder& builder, const Dim& size, Value indices) {
  // A broadcast adds no numbers, but it may take them all away, and then none is out of range.
  const Value distinct = indices.as<op::Broadcast>() != nullptr ? indices.operand(0) : indices;
  if (!distinct.is_constant()) return {};
  const Tensor tensor = evaluate_constant(distinct);
  if (tensor.size() == 0) return indices;
  const auto [least, greatest] = std::ranges::minmax(tensor.elements<int64_t>());
  for (const int64_t index : {least, greatest}) {
    const int64_t bounded = std::clamp(index, -kDimLimit, kDimLimit);
    builder.require(max(is_less(bounded < 0 ? -1 - bounded : bounded, size), is_less(indices.size(), 1)),
                    "the index {} is out of range for an axis of size {}", {{index}, {size}});
  }
  return least >= 0 ? indices : Value();
}

}  // namespace

Tensor evaluate_on_constants(const Op& op, const Values& inputs, const Type& type) {
  Tensors tensors(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const auto* stored = inputs[i].as<op::Constant>();
    tensors[i] = (stored != nullptr ? stored->tensor : evaluate_constant(inputs[i])).in_memory();
  }
  return evaluate(op, tensors, type, {});
}

std::optional<Dims> known_elements(Ref value) {
  if (const auto* sizes = value.as<op::Sizes>()) return sizes->elements;
  if (value.as<op::Constant>() == nullptr || !is_trackable(value.type())) return std::nullopt;
  const std::vector<int64_t> elements = value.as<op::Constant>()->tensor.integers();
  return Dims(elements.begin(), elements.end());
}

Value fold(Builder& builder, const Op& op, const Values& inputs, const Type& type) {
  if (is<op::Constant, op::Sizes, op::Composite>(op)) return {};
  if (const auto* check = std::get_if<op::CheckIndex>(&op)) {
    if (const Value positions = fold_check(builder, check->size, inputs[0])) return positions;
  }
  if (!is_static(dims_of(op))) return {};
  if (const Value folded = fold_constants(builder, op, inputs, type)) return folded;
  if (const Value folded = fold_scatter(builder, op, inputs, type)) return folded;
  const std::optional<Dims> elements = is_trackable(type) ? tracked(op, inputs, type) : std::nullopt;
  return elements ? builder.sizes(*elements, type.shape, type.dtype) : Value();
}

}  // namespace keel::reference
