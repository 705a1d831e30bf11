// What the operators of ai.onnx.ml share: tables in attributes, rows of features, labels, and transforms of scores.
#pragma once

#include "onnx/operators/text/text_values.h"

namespace keel::onnx {

using Reals = std::vector<float>;

// A list attribute as a vector. Its name says the type: it ends in "strings", in "floats" or in "tensor", or else
// holds integers. The first of the names that the node has counts.
std::optional<NamedTensor> find_table(NodeContext& node, std::initializer_list<std::string_view> names);
NamedTensor required_table(NodeContext& node, std::initializer_list<std::string_view> names);

// Floats that may also be given as the tensor NAME_as_tensor. An absent list is empty.
Tensor real_list(NodeContext& node, std::string_view name);
// The same, as a constant of the given shape; a size of -1 is inferred.
Value real_constant(NodeContext& node, std::string_view name, DType dtype, Integers shape = {-1});

// The first input in float32, or in float64 if it is so.
Value real_input(NodeContext& node);
// The same as [sample, feature]. A vector is one sample.
Value feature_rows(NodeContext& node);

NamedTensor class_labels(NodeContext& node);
// `choices` holds positions among the labels.
Item chosen_labels(const NamedTensor& labels, Value choices);
// Of each row, the first.
Value best_column(Value scores);

// In the order of TreeEnsemble's numbers.
enum class ScoreTransform : std::uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

ScoreTransform named_transform(NodeContext& node);
// `scores` is [sample, class].
Value transformed(Value scores, ScoreTransform transform);

}  // namespace keel::onnx
