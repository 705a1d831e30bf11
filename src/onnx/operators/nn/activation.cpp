// Activation functions.
#include <array>

#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/named_activation.h"

namespace keel::onnx {
namespace {

Values relu(NodeContext& node) { return {maximum(node.input(0), 0.0)}; }

Values leaky_relu(NodeContext& node) {
  return {activate({ActivationKind::LeakyRelu, node.real("alpha", 0.01F)}, node.input(0))};
}

Values parametric_relu(NodeContext& node) {
  const Value x = node.input(0);
  return {where(less(x, 0.0), x * node.input(1), x)};
}

Values thresholded_relu(NodeContext& node) {
  const Value x = node.input(0);
  return {where(less(node.real("alpha", 1), x), x, 0.0)};
}

Values elu(NodeContext& node) { return {exponential_unit(node.input(0), node.input(0), node.real("alpha", 1))}; }

Values selu(NodeContext& node) {
  const Value x = node.input(0);
  return {exponential_unit(x, x, node.real("alpha", 1.67326319F)) * node.real("gamma", 1.05070102F)};
}

Values celu(NodeContext& node) {
  const float alpha = node.real("alpha", 1);
  return {exponential_unit(node.input(0), node.input(0) / alpha, alpha)};
}

Values gelu(NodeContext& node) {
  const bool exact = node.choice("approximate", {"none", "tanh"}) == "none";
  return {activate({exact ? ActivationKind::Gelu : ActivationKind::GeluTanh}, node.input(0))};
}

Values hard_sigmoid(NodeContext& node) {
  return {clip(node.input(0) * node.real("alpha", 0.2F) + node.real("beta", 0.5F), 0.0, 1.0)};
}

Values hard_swish(NodeContext& node) { return {activate({ActivationKind::HardSwish}, node.input(0))}; }

Values swish(NodeContext& node) { return {node.input(0) * sigmoid(node.input(0) * node.real("alpha", 1))}; }

// The first input's activation, times the second.
Values gated(NodeContext& node, std::string_view activation) {
  const Value gate = node.input(0);
  const Value x = expect_shape(node.input(1), gate.shape(), "its second input has shape {}, but the gate has {}");
  return {cast(node.lower_as(activation, {widened(gate)})[0] * widened(x), gate.dtype())};
}

Values gated_swish(NodeContext& node) { return gated(node, "Swish"); }

Values gated_gelu(NodeContext& node) { return gated(node, "Gelu"); }

Values softplus(NodeContext& node) { return {soft_plus(node.input(0))}; }

Values softsign(NodeContext& node) { return {node.input(0) / (abs(node.input(0)) + 1.0)}; }

Values mish(NodeContext& node) { return {node.input(0) * tanh(soft_plus(node.input(0)))}; }

Values shrink(NodeContext& node) {
  const Value x = node.input(0);
  const Value real = is_float(x.dtype()) ? x : cast(x, DType::F64);
  const float limit = node.real("lambd", 0.5F);
  const float bias = node.real("bias", 0);
  return {cast(where(less(real, -limit), real + bias, where(less(limit, real), real - bias, 0.0)), x.dtype())};
}

}  // namespace

Operators activation_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Relu", relu},
      {"LeakyRelu", leaky_relu},
      {"PRelu", parametric_relu},
      {"ThresholdedRelu", thresholded_relu},
      {"Elu", elu},
      {"Selu", selu},
      {"Celu", celu},
      {"Gelu", gelu},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", hard_swish},
      {"Swish", swish},
      {"SwiGLU", gated_swish},
      {"GeGLU", gated_gelu},
      {"Softplus", softplus},
      {"Softsign", softsign},
      {"Mish", mish},
      {"Shrink", shrink},
  });
  return kRows;
}

}  // namespace keel::onnx
