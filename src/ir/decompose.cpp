#include "ir/decompose.h"

#include <limits>
#include <numbers>
#include <utility>

#include "ir/attention.h"
#include "ir/build.h"

namespace keel {
namespace {

// The convolution whose groups were merged.
Value with_separate_groups(op::Conv conv, Values operands, const Type& type) {
  const int64_t count = std::exchange(conv.merged_groups, 1);
  const int64_t in = std::exchange(conv.merged_channels, 0);
  Value& x = operands[0];
  Value& w = operands[1];
  const int last = x.rank() - 1;
  const Shape input_shape = with_dim(x.shape(), last, conv.groups * count * in);
  x = reshape(slice(reshape(x, spliced(x.shape(), last, last + 1, {conv.groups, w.dim(-1)})), last + 1, 0, count * in),
              input_shape);
  const Value blocks =
      reshape(w, {conv.groups, count, floor_div(w.size(), conv.groups * count * w.dim(-1)), w.dim(-1)});
  Values diagonal;
  for (int64_t i = 0; i < count; ++i) diagonal.push_back(slice(slice(blocks, 1, i, 1), 3, i * in, in));
  w = reshape(concat(diagonal, 1), with_dim(w.shape(), last, in));
  conv.groups *= count;
  return x.builder().add(conv, operands, type);
}

struct Decomposer {
  const Values& inputs;
  const Type& type;

  Value operator()(const op::Softmax& /*softmax*/) const {
    const Value x = widened(inputs[0]);
    const Value powers = exp(x - reduce(ReduceOp::Max, x, {x.rank() - 1}));
    return powers / reduce(ReduceOp::Sum, powers, {x.rank() - 1});
  }

  Value operator()(const op::Norm& norm) const {
    Value x = widened(inputs[0]);
    std::vector<int> axes{x.rank() - 1};
    if (norm.groups > 0) {
      x = reshape(x,
                  {x.dim(0), product(subshape(x.shape(), 1, axes[0])), norm.groups, floor_div(x.dim(-1), norm.groups)});
      axes = {1, 3};
    }
    if (norm.centred) x = x - mean(x, axes);
    x = reshape(x / sqrt(mean(x * x, axes) + norm.epsilon), inputs[0].shape());
    if (inputs[1]) x = x * cast(inputs[1], x.dtype());
    return activate(norm.activation, inputs[2] ? x + cast(inputs[2], x.dtype()) : x);
  }

  Value operator()(const op::Attention& attention) const { return decompose_attention(attention, inputs); }

  Value operator()(const op::MatMul& matmul) const {
    const Value products = with_unit_axis(widened(inputs[0]), inputs[0].rank() - 1) *
                           with_unit_axis(widened(inputs[1]), inputs[1].rank() - 2);
    return apply_epilogue(matmul.epilogue, reshape(reduce(ReduceOp::Sum, products, {products.rank() - 1}), type.shape),
                          inputs);
  }

  Value operator()(const op::Conv& conv) const {
    if (conv.merged_groups > 1) return with_separate_groups(conv, inputs, type);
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
    return apply_epilogue(conv.epilogue, reshape(transpose(sums, {1, 0, 2}), type.shape), inputs);
  }

  [[nodiscard]] Value integer_sums(const op::IntegerProduct& product) const {
    op::Conv conv = product.conv;
    conv.epilogue = {};
    Value w = widened(inputs[1]);
    const int channel_axis = conv.depthwise ? w.rank() - 1 : 0;
    if (const Value zero_points = inputs[op::IntegerProduct::kWeightZeroPoints])
      w = w - along_axis(widened(zero_points), channel_axis, w.rank());
    std::vector<int> summed = axis_range(0, w.rank());
    std::erase(summed, channel_axis);
    // An ordinary convolution pads with 0.
    const Value x = widened(inputs[0]) - product.padding;
    const Value sums =
        x.builder().add(conv.axes.empty() ? Op(op::MatMul{}) : Op(conv), {x, w, {}, {}}, {DType::I32, type.shape});
    return sums + (flat(reduce(ReduceOp::Sum, w, summed)) * product.padding + inputs[op::IntegerProduct::kOffsets]);
  }

  Value operator()(const op::IntegerProduct& product) const {
    return apply_epilogue(product.conv.epilogue, integer_sums(product), inputs);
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

Value onto_grid(Value x, const Grid& grid) {
  if (!grid.is_quantised()) return x;
  return cast(clip(map(MapOp::RoundEven, {x / grid.scale}) + grid.zero_point, grid.least(), grid.greatest()),
              grid.dtype);
}

Value off_grid(Value x, const Grid& grid) {
  return grid.is_quantised() ? cast(widened(x) - grid.zero_point, DType::F32) * grid.scale : x;
}

Value bit_fields(Value bytes, int64_t bits) {
  const Value shifts = cast(bytes.builder().iota(8 / bits) * static_cast<double>(bits), bytes.dtype());
  const Value fields =
      binary(MapOp::And, binary(MapOp::ShiftRight, with_unit_axis(bytes, bytes.rank()), shifts), (1 << bits) - 1);
  return reshape(fields, with_dim(bytes.shape(), bytes.rank() - 1, bytes.dim(-1) * (8 / bits)));
}

Value decompose(const Op& op, const Values& inputs, const Type& type) {
  return cast(std::visit(Decomposer{inputs, type}, op), type.dtype);
}

}  // namespace keel
