// The experimental operators that ONNX dropped in opset 10. Old Windows ML and Core ML conversions use them, and ONNX
// Runtime still runs them.
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/nn/named_activation.h"

namespace keel::onnx {
namespace {

Values affine_function(NodeContext& node) { return {node.input(0) * node.real("alpha", 1) + node.real("beta", 0)}; }

Values scale_input(NodeContext& node) { return {node.input(0) * node.real("scale", 1)}; }

Values scaled_tanh(NodeContext& node) {
  return {tanh(node.input(0) * node.required<float>("beta")) * node.required<float>("alpha")};
}

Values parametric_softplus(NodeContext& node) {
  return {soft_plus(node.input(0) * node.required<float>("beta")) * node.required<float>("alpha")};
}

Values image_scaler(NodeContext& node) {
  const Value x = node.input(0, 2) * node.real("scale", 1);
  const std::vector<float> listed = node.find<std::vector<float>>("bias").value_or(std::vector<float>());
  if (listed.empty()) return {x};
  node.builder().require(is_equal(x.dim(1), std::ssize(listed)), "it has {} biases for {} channels",
                         {{std::ssize(listed)}, {x.dim(1)}});
  const Value bias = node.builder().constant(Tensor::of(DType::F32, {std::ssize(listed)}, listed));
  return {x + along_axis(cast(bias, register_type(x.dtype())), 1, x.rank())};
}

// The border is (left, top, right, bottom). A `scale` is the result's height and width, and overrides the last two.
Values crop_border(NodeContext& node) {
  Value x = node.input(0);
  const auto border = node.required<Integers>("border");
  const Integers sizes = node.find<Integers>("scale").value_or(Integers());
  if (x.rank() != 4 || border.size() != 4 || (!sizes.empty() && sizes.size() != 2))
    fail(ErrorCode::InvalidModel, "it needs an input with 4 axes, 4 borders, and 2 sizes or none");
  for (int i = 0; i < 2; ++i) {
    const Dim length = x.dim(i + 2);
    const Dim start = node.as_size(border[1 - i]);
    const Dim size = sizes.empty() ? length - start - node.as_size(border[3 - i]) : sizes[i];
    node.builder().require(min(is_at_most(0, size), is_at_most(start + size, length)),
                           "an axis of size {} is too small for the crop", {{length}});
    x = slice(x, i + 2, start, max(size, 0));
  }
  return {x};
}

Values dynamic_slice(NodeContext& node) {
  return node.lower_as("Slice", {node.input(0), node.input(1), node.input(2), node.optional_input(3)});
}

}  // namespace

Operators experimental_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Affine", affine_function},
      {"Crop", crop_border},
      {"DynamicSlice", dynamic_slice},
      {"ImageScaler", image_scaler},
      {"ParametricSoftplus", parametric_softplus},
      {"Scale", scale_input},
      {"ScaledTanh", scaled_tanh},
  });
  return kRows;
}

}  // namespace keel::onnx
