// Activations that an attribute names, as the recurrent and the fused operators have them.
#pragma once

#include <span>

#include "onnx/import/node_context.h"

namespace keel::onnx {

struct NamedActivation {
  [[nodiscard]] Value operator()(Value x) const { return function(x, alpha, beta); }

  Value (*function)(Value x, float alpha, float beta) = nullptr;
  float alpha = 0;
  float beta = 0;
};

// Takes the parameters that the activation has from the front of each list, while they last. Letter case is ignored.
NamedActivation named_activation(std::string_view name, std::span<const float>& alphas, std::span<const float>& betas);

// e^x - 1, in a form that does not cancel near 0.
Value exp_minus_one(Value x);

// x where it is positive, else alpha * (e^exponent - 1).
Value exponential_unit(Value x, Value exponent, float alpha);

// log(1 + e^x), without overflow.
Value soft_plus(Value x);

}  // namespace keel::onnx
