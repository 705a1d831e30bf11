#include "onnx/operators/ml/ml_values.h"

#include <algorithm>
#include <numbers>

#include "base/checked.h"

namespace keel::onnx {
namespace {

template <class T>
std::optional<NamedTensor> listed(NodeContext& node, std::string_view name, DType dtype) {
  const std::optional<std::vector<T>> list = node.find<std::vector<T>>(name);
  if (!list) return std::nullopt;
  return NamedTensor{name, Tensor::of(dtype, {std::ssize(*list)}, *list)};
}

std::optional<NamedTensor> table_named(NodeContext& node, std::string_view name) {
  if (name.ends_with("floats")) return listed<float>(node, name, DType::F32);
  if (name.ends_with("tensor")) {
    std::optional<NamedTensor> table = node.find_constant(name);
    if (table) table->tensor = table->tensor.reshaped({table->tensor.size()});
    return table;
  }
  if (!name.ends_with("strings")) return listed<int64_t>(node, name, DType::I64);
  const std::optional<Texts> texts = node.find<Texts>(name);
  return texts ? std::optional(NamedTensor{name, ids_of(node, *texts), true}) : std::nullopt;
}

// Winitzki's approximation of the inverse error function, which ONNX's own evaluator uses too.
Value probit(Value probability) {
  constexpr double kShape = 0.147;
  const Value x = probability * 2.0 - 1.0;
  const Value logarithm = log((1.0 - x) * (1.0 + x));
  const Value offset = logarithm * 0.5 + 2 / (std::numbers::pi * kShape);
  const Value size = sqrt(maximum(sqrt(offset * offset - logarithm / kShape) - offset, 0.0)) * std::numbers::sqrt2;
  return where(less(x, 0.0), -size, size);
}

}  // namespace

std::optional<NamedTensor> find_table(NodeContext& node, std::initializer_list<std::string_view> names) {
  std::optional<NamedTensor> found;
  for (const std::string_view name : names) {
    std::optional<NamedTensor> table = table_named(node, name);
    if (table && (!found || found->tensor.size() == 0)) found = std::move(table);
  }
  return found;
}

NamedTensor required_table(NodeContext& node, std::initializer_list<std::string_view> names) {
  std::optional<NamedTensor> table = find_table(node, names);
  if (!table) fail(ErrorCode::InvalidModel, "it needs one of the attributes {}", joined(names, ", "));
  return std::move(*table);
}

Tensor real_list(NodeContext& node, std::string_view name) {
  const Reals reals = node.find<Reals>(name).value_or(Reals());
  const std::optional<Tensor> tensor = node.find<Tensor>(formatted("{}_as_tensor", name));
  return tensor ? tensor->reshaped({tensor->size()}) : Tensor::of(DType::F32, {std::ssize(reals)}, reals);
}

Value real_constant(NodeContext& node, std::string_view name, DType dtype, Integers shape) {
  const Tensor list = real_list(node, name).cast(dtype);
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = list.size() / std::max<int64_t>(checked_product(shape), 1);
  }
  if (checked_product(shape) != list.size() || std::ranges::min(shape) < 0)
    fail(ErrorCode::InvalidModel, "{} has {} numbers, which do not make the shape {}", name, list.size(),
         shape_text(shape));
  return node.builder().constant(list.reshaped(shape));
}

Value real_input(NodeContext& node) {
  return cast(node.input(0), node.input(0).dtype() == DType::F64 ? DType::F64 : DType::F32);
}

Value feature_rows(NodeContext& node) {
  const Value x = real_input(node);
  if (x.rank() < 2) return along_axis(x, 1, 2);
  return reshape(x, {x.dim(0), product(subshape(x.shape(), 1, x.rank()))});
}

NamedTensor class_labels(NodeContext& node) {
  NamedTensor labels = required_table(node, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
  if (labels.tensor.size() == 0) fail(ErrorCode::InvalidModel, "it has no class labels");
  return labels;
}

Item chosen_labels(const NamedTensor& labels, Value choices) {
  return {gather(choices.builder().constant(labels.tensor), 0, flat(cast(choices, DType::I64))), labels.is_text};
}

Value best_column(Value scores) { return position_of_extreme(ReduceOp::Max, scores, 1, false); }

ScoreTransform named_transform(NodeContext& node) {
  const std::initializer_list<std::string_view> names{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  return static_cast<ScoreTransform>(std::ranges::find(names, node.choice("post_transform", names)) - names.begin());
}

Value transformed(Value scores, ScoreTransform transform) {
  switch (transform) {
    case ScoreTransform::None: return scores;
    case ScoreTransform::Softmax: return softmax(scores);
    case ScoreTransform::Logistic: return sigmoid(scores);
    case ScoreTransform::Probit: return probit(scores);
    case ScoreTransform::SoftmaxZero: break;
  }
  const Value powers = where(at_most(abs(scores), 1e-7), 0.0, exp(scores - reduce(ReduceOp::Max, scores, {1})));
  const Value total = reduce(ReduceOp::Sum, powers, {1});
  return where(equal(total, 0.0), 0.5, powers / total);
}

}  // namespace keel::onnx
