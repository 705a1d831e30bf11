// A convolution with few terms for each of many channels, such as a filter bank over a waveform, takes less time than
// transposing its result. Where that result is wanted planar, it is the product of the weights and a copy of the
// patches, which is small beside it.
#include "backends/cpu/patterns/patterns.h"
#include "ir/build.h"

namespace keel::cpu {
namespace {

// From channels-last images to [batch, taps * channels, pixels].
Value patches_of(Value x, const op::Conv& conv, const Shape& weights, const Shape& result) {
  const int axes = static_cast<int>(conv.axes.size());
  std::vector<int> order{0};
  std::vector<int> positions;
  for (int i = 0; i < axes; ++i) {
    const op::ConvAxis& along = conv.axes[i];
    const int axis = (2 * i) + 1;
    const Dim reach = max((result[i + 1] - 1) * along.stride + (weights[i + 1] - 1) * along.dilation + 1, 0);
    x = window(pad_zeros(x, axis, along.pad, reach), axis, result[i + 1], weights[i + 1], along.stride, along.dilation);
    positions.push_back(axis);
    order.push_back(axis + 1);
  }
  order.push_back(x.rank() - 1);
  order.insert(order.end(), positions.begin(), positions.end());
  return reshape(transpose(x, order),
                 {result[0], product(subshape(weights, 1, axes + 2)), product(subshape(result, 1, axes + 1))});
}

Value as_planar_product(passes::Rewriter& rewriter, Ref old) {
  constexpr int64_t kLeastChannelsPerTerm = 4;
  constexpr int64_t kLeastPixels = 256;
  const auto* moved = old.as<op::Transpose>();
  if (moved == nullptr || old.dtype() != DType::F32 || moved->order != moving_axis(old.rank(), old.rank() - 1, 1))
    return {};
  const Ref result = old.input(0);
  const auto* conv = result.as<op::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->depthwise || rewriter.uses(result) != 1 ||
      !conv->epilogue.has_only<op::step::Bias, Activation>())
    return {};
  const Shape taps = result.input(operation::kWeights).shape();
  const Dim depth = product(subshape(taps, 1, old.rank()));
  // Each image is a product of its own, which a few pixels would not fill. A signal of any length is taken to be long.
  const Dim pixels = product(subshape(old.shape(), 2, old.rank()));
  const bool is_long = pixels.is_constant() ? pixels.value() >= kLeastPixels : old.rank() == 3;
  if (!is_long || !provably_at_most(depth * kLeastChannelsPerTerm, taps[0])) return {};

  rewriter.builder().add_origins(result.node()->origins);
  const Values operands = rewriter.inputs(result);
  Value weights = reshape(operands[operation::kWeights], {taps[0], depth});
  Value patches = patches_of(operands[operation::kInput], *conv, taps, result.shape());
  op::MatMul matmul{conv->epilogue};
  // A matmul's bias goes by column, so this one becomes one more term.
  if (const Value bias = operands[operation::kBias]) {
    if (!std::holds_alternative<op::step::Bias>(matmul.epilogue.steps.front())) return {};
    matmul.epilogue.steps.erase(matmul.epilogue.steps.begin());
    weights = concat({weights, with_unit_axis(bias, 1)}, 1);
    patches = pad(patches, 1, 0, depth + 1, scalar_like(patches, 1));
  }
  weights = broadcast(weights, {old.dim(0), weights.dim(0), weights.dim(1)});
  const Type planes{DType::F32, {old.dim(0), old.dim(1), patches.dim(2)}};
  return reshape(rewriter.builder().add(std::move(matmul), {weights, transposed(patches), {}, {}}, planes),
                 old.shape());
}

}  // namespace

Graph take_shallow_convs(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_planar_product(rewriter, old); });
}

}  // namespace keel::cpu
