#include "ir/decompose.h"

#include <limits>
#include <numbers>

#include "ir/build.h"

namespace keel {
namespace {

Value widened(Value x) { return cast(x, register_type(x.dtype())); }

struct Decomposer {
  const Values& inputs;
  const Type& type;

  [[nodiscard]] Value finish_product(const op::Epilogue& epilogue, Value sum) const {
    sum = widened(sum) * epilogue.scale;
    for (const Value& addend : {inputs[2], inputs[3]}) {
      if (addend) sum = sum + cast(addend, sum.dtype());
    }
    return activate(epilogue.activation, sum);
  }

  Value operator()(const op::Softmax& /*softmax*/) const {
    const Value x = widened(inputs[0]);
    const Value powers = exp(x - reduce(ReduceOp::Max, x, {x.rank() - 1}));
    return powers / reduce(ReduceOp::Sum, powers, {x.rank() - 1});
  }

  Value operator()(const op::Norm& norm) const {
    Value x = widened(inputs[0]);
    const std::vector<int> last{x.rank() - 1};
    if (norm.centred) x = x - mean(x, last);
    x = x / sqrt(mean(x * x, last) + norm.epsilon);
    if (inputs[1]) x = x * cast(inputs[1], x.dtype());
    return inputs[2] ? x + cast(inputs[2], x.dtype()) : x;
  }

  Value operator()(const op::Attention& attention) const {
    const auto by_head = [](Value x) { return transpose(x, {0, 2, 1, 3}); };
    Value scores = widened(dot(by_head(inputs[0]), by_head(inputs[1]), attention.scale));
    if (inputs[3]) scores = scores + cast(by_head(inputs[3]), scores.dtype());
    Value weights = softmax(scores);
    if (attention.zero_masked_rows) weights = where(is_nan(weights), 0.0, weights);
    return by_head(dot(cast(weights, type.dtype), transpose(inputs[2], {0, 2, 3, 1})));
  }

  Value operator()(const op::MatMul& matmul) const {
    const Value products = with_unit_axis(widened(inputs[0]), inputs[0].rank() - 1) *
                           with_unit_axis(widened(inputs[1]), inputs[1].rank() - 2);
    return finish_product(matmul.epilogue, reshape(reduce(ReduceOp::Sum, products, {products.rank() - 1}), type.shape));
  }

  Value operator()(const op::Conv& conv) const {
    const int spatial = static_cast<int>(conv.axes.size());
    Value w = inputs[1];
    if (conv.depthwise) w = move_axis(reshape(w, spliced(w.shape(), spatial + 1, spatial + 1, {1})), spatial, 0);
    Value x = reshape(inputs[0], spliced(inputs[0].shape(), spatial + 1, spatial + 2, {conv.groups, w.dim(-1)}));
    for (int axis = spatial; axis >= 1; --axis) {
      const op::ConvAxis& step = conv.axes[axis - 1];
      const Dim& positions = type.shape[axis];
      const Dim reach = (positions - 1) * step.stride + (w.dim(axis) - 1) * step.dilation + 1;
      x = window(pad_zeros(x, axis, step.pad, max(reach, 0)), axis, positions, w.dim(axis), step.stride, step.dilation);
    }
    // From [batch, (position, tap)..., group, in] to [group, batch, position..., tap..., in].
    std::vector<int> order{(2 * spatial) + 1, 0};
    for (const int first : {1, 2}) {
      for (int axis = 0; axis < spatial; ++axis) order.push_back(first + (2 * axis));
    }
    order.push_back((2 * spatial) + 2);
    const Dim depth = product(subshape(w.shape(), 1, w.rank()));
    const Value patches =
        reshape(transpose(x, order), {conv.groups, product(subshape(type.shape, 0, spatial + 1)), depth});
    const Value sums = dot(patches, reshape(w, {conv.groups, floor_div(w.dim(0), conv.groups), depth}));
    return finish_product(conv.epilogue, reshape(transpose(sums, {1, 0, 2}), type.shape));
  }

  Value operator()(const auto& /*primitive*/) const { fail(ErrorCode::Internal, "this op has no decomposition"); }
};

}  // namespace

Value activate(const Activation& activation, Value x) {
  switch (activation.kind) {
    case ActivationKind::Clip:
      x = maximum(x, activation.alpha);
      return activation.beta == std::numeric_limits<float>::infinity() ? x : minimum(x, activation.beta);
    case ActivationKind::LeakyRelu: return where(less(x, 0.0), x * activation.alpha, x);
    case ActivationKind::Gelu: return x * 0.5 * (map(MapOp::Erf, {x / std::numbers::sqrt2}) + 1.0);
    case ActivationKind::GeluTanh:
      return x * 0.5 * (tanh((x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi)) + 1.0);
    case ActivationKind::Sigmoid: return sigmoid(x);
    case ActivationKind::Silu: return x * sigmoid(x);
    case ActivationKind::HardSwish: return x * clip(x * (1.0 / 6) + 0.5, 0.0, 1.0);
    case ActivationKind::Tanh: return tanh(x);
    case ActivationKind::None: break;
  }
  return x;
}

Value decompose(const Op& op, const Values& inputs, const Type& type) {
  return cast(std::visit(Decomposer{inputs, type}, op), type.dtype);
}

}  // namespace keel
