#include "onnx/operators/nn/named_activation.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "ir/decompose.h"

namespace keel::onnx {
namespace {

struct Row {
  std::string_view name;
  int parameters;
  NamedActivation defaults;
};

constexpr auto kRows = std::to_array<Row>({
    {"Relu", 0, {[](Value x, float, float) { return maximum(x, 0.0); }}},
    {"Tanh", 0, {[](Value x, float, float) { return tanh(x); }}},
    {"Sigmoid", 0, {[](Value x, float, float) { return sigmoid(x); }}},
    {"Softsign", 0, {[](Value x, float, float) { return x / (abs(x) + 1.0); }}},
    {"Softplus", 0, {[](Value x, float, float) { return soft_plus(x); }}},
    {"LeakyRelu", 1, {[](Value x, float a, float) { return activate({ActivationKind::LeakyRelu, a}, x); }, 0.01F}},
    {"ThresholdedRelu", 1, {[](Value x, float a, float) { return where(less(a, x), x, 0.0); }, 1}},
    {"Elu", 1, {[](Value x, float a, float) { return exponential_unit(x, x, a); }, 1}},
    {"Affine", 2, {[](Value x, float a, float b) { return x * a + b; }, 1, 0}},
    {"ScaledTanh", 2, {[](Value x, float a, float b) { return tanh(x * b) * a; }, 1, 1}},
    {"HardSigmoid", 2, {[](Value x, float a, float b) { return clip(x * a + b, 0.0, 1.0); }, 0.2F, 0.5F}},
    {"Clip", 2, {[](Value x, float a, float b) { return clip(x, a, b); }, 0, 6}},
});

void take_first(std::span<const float>& list, float& parameter) {
  if (list.empty()) return;
  parameter = list.front();
  list = list.subspan(1);
}

}  // namespace

NamedActivation named_activation(std::string_view name, std::span<const float>& alphas, std::span<const float>& betas) {
  const auto* row =
      std::ranges::find_if(kRows, [&](const Row& each) { return lower_case(each.name) == lower_case(name); });
  if (row == kRows.end()) fail(ErrorCode::Unsupported, "the activation \"{}\" is not supported", name);
  NamedActivation activation = row->defaults;
  if (row->parameters >= 1) take_first(alphas, activation.alpha);
  if (row->parameters >= 2) take_first(betas, activation.beta);
  return activation;
}

Value exp_minus_one(Value x) { return tanh(x * 0.5) * (exp(x) + 1.0); }

Value exponential_unit(Value x, Value exponent, float alpha) {
  return where(less(x, 0.0), exp_minus_one(exponent) * alpha, x);
}

Value soft_plus(Value x) { return maximum(x, 0.0) + map(MapOp::Log1p, {exp(-abs(x))}); }

}  // namespace keel::onnx
