// One step of each optimiser of ai.onnx.preview.training.
#include <array>

#include "base/function_ref.h"
#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

// One tensor's step. The gradient includes that of the L2 penalty.
struct OptimiserStep {
  Value rate, count;
  Value x, gradient;
  Values states;
};

// After the rate and the count, the inputs are all the tensors, all their gradients, and then all of each state. The
// outputs are in that order too, without gradients. `update` gives one tensor and its states.
Values optimise_each(NodeContext& node, size_t states, FunctionRef<Values(const OptimiserStep&)> update) {
  const Values inputs = node.inputs(2);
  const size_t tensors = inputs.size() / (2 + states);
  if (tensors == 0 || tensors * (2 + states) != inputs.size())
    fail(ErrorCode::InvalidModel, "it needs {} inputs for each tensor, but has {}", 2 + states, inputs.size());
  Values outputs(tensors * (1 + states));
  for (size_t i = 0; i < tensors; ++i) {
    const Value x = inputs[i];
    OptimiserStep step{cast(node.scalar_input(0), x.dtype()), cast(node.scalar_input(1), DType::F64), x,
                       x * node.real("norm_coefficient", 0) + inputs[tensors + i]};
    for (size_t state = 0; state < states; ++state) step.states.push_back(inputs[((2 + state) * tensors) + i]);
    const Values updated = update(step);
    for (size_t part = 0; part <= states; ++part) outputs[(part * tensors) + i] = updated[part];
  }
  return outputs;
}

Values adagrad(NodeContext& node) {
  return optimise_each(node, 1, [&](const OptimiserStep& step) {
    const Value rate = step.rate / cast(1.0 + step.count * node.real("decay_factor", 0), step.x.dtype());
    const Value squares = step.states[0] + step.gradient * step.gradient;
    return Values{step.x - rate * step.gradient / (sqrt(squares) + node.real("epsilon", 1e-6F)), squares};
  });
}

Values adam(NodeContext& node) {
  const double alpha = node.real("alpha", 0.9F);
  const double beta = node.real("beta", 0.999F);
  return optimise_each(node, 2, [&](const OptimiserStep& step) {
    const Value average = step.states[0] * alpha + step.gradient * (1 - alpha);
    const Value squares = step.states[1] * beta + step.gradient * step.gradient * (1 - beta);
    const auto share = [&](double decay) { return 1.0 - binary(MapOp::Pow, decay, step.count); };
    const Value correction = where(less(0.0, step.count), sqrt(share(beta)) / share(alpha), 1.0);
    const Value rate = step.rate * cast(correction, step.x.dtype());
    const Value x = step.x - rate * average / (sqrt(squares) + node.real("epsilon", 1e-6F));
    return Values{x * (1.0 - node.real("norm_coefficient_post", 0)), average, squares};
  });
}

Values momentum_step(NodeContext& node) {
  const auto alpha = node.required<float>("alpha");
  const auto beta = node.required<float>("beta");
  const bool looks_ahead = node.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return optimise_each(node, 1, [&](const OptimiserStep& step) {
    const Value velocity = step.states[0] * alpha + where(less(0.0, step.count), step.gradient * beta, step.gradient);
    return Values{step.x - step.rate * (looks_ahead ? step.gradient + velocity * alpha : velocity), velocity};
  });
}

}  // namespace

Operators optimiser_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"ai.onnx.preview.training.Adagrad", adagrad},
      {"ai.onnx.preview.training.Adam", adam},
      {"ai.onnx.preview.training.Momentum", momentum_step},
  });
  return kRows;
}

}  // namespace keel::onnx
