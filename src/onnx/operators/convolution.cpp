// Convolution and transposed convolution.
#include <array>

#include "base/checked.h"
#include "onnx/operators/sliding_window.h"
#include "onnx/registry.h"

namespace keel::onnx {
namespace {

struct ConvParts {
  Value x;  // channels last
  Value w;  // as ONNX lays it out
  int64_t groups = 1;
  SlidingWindow window;
};

ConvParts read_parts(NodeContext& node, Value x, Value w) {
  if (w.rank() != x.rank() || w.dtype() != x.dtype() || (!is_float(x.dtype()) && x.dtype() != DType::I32)) {
    fail(ErrorCode::InvalidModel, "the input is {}, but the weights are {}", x.type(), w.type());
  }
  // Weights that are computed or fed may have symbolic sizes, which a plan for the actual input shapes settles.
  if (!is_static(w.shape())) throw NeedsInputValues({}, "its weights must have a fixed shape");
  const Integers taps = evaluate(subshape(w.shape(), 2, w.rank()), {});
  if (node.find<Integers>("kernel_shape").value_or(taps) != taps) {
    fail(ErrorCode::InvalidModel, "kernel_shape differs from the weights, which have shape {}", shape_text(w.shape()));
  }
  const int64_t groups = node.integer("group", 1);
  if (groups < 1 || !w.dim(0).divisible_by(groups)) {
    fail(ErrorCode::InvalidModel, "weights of shape {} cannot be split into {} groups", shape_text(w.shape()), groups);
  }
  return {channels_last(x), w, groups, read_window(node, taps)};
}

Value with_channels(Value x, const Dim& channels) {
  x.builder().require(is_equal(x.dim(-1), channels), "the input has {} channels, but the weights expect {}",
                      {{x.dim(-1)}, {channels}});
  return expect_shape(x, with_dim(x.shape(), x.rank() - 1, channels), "the input has shape {}, not {}");
}

// Both operands have their channels last.
Value add_conv(Value x, Value w, const op::Conv& conv, const Shape& positions) {
  return x.builder().add(conv, {x, w, {}, {}}, {x.dtype(), spliced({x.dim(0), w.dim(0)}, 1, 1, positions)});
}

Value checked_bias(Value bias, const Dim& channels) {
  return expect_shape(bias, {channels}, "the bias has shape {}, but the weights need {}");
}

Values convolution(NodeContext& node) {
  return {convolve(node, node.input(0, 3), node.input(1), node.optional_input(2))};
}

// The size of the result along each spatial axis. Settles automatic padding.
Shape transposed_sizes(NodeContext& node, SlidingWindow& window, Value x) {
  const size_t count = window.axes.size();
  const Integers extra = window_attribute(node, "output_padding", count, 0);
  const Integers given = node.find<Integers>("output_shape").value_or(Integers());
  if (!given.empty() && given.size() < count) fail(ErrorCode::InvalidModel, "output_shape has too few sizes");
  Shape sizes;
  for (size_t i = 0; i < count; ++i) {
    const SlidingAxis& axis = window.axes[i];
    const Dim& size = x.dim(static_cast<int>(i) + 1);
    const Dim full = (size - 1) * axis.stride + axis.span() + extra[i];
    Dim wanted = window.pads_to_same() ? size * axis.stride : full - axis.before - axis.after;
    if (!given.empty()) wanted = given[given.size() - count + i];
    if (!given.empty() || window.pads_to_same()) window.spread_padding(i, max(full - wanted, 0));
    sizes.push_back(node.as_size(wanted));
  }
  return sizes;
}

// Output position q * stride + phase meets only the taps j * stride + phase, from the input at q - j. So this is an
// ordinary convolution with one set of output channels for each phase, after which the phases are interleaved.
Values transposed_convolution(NodeContext& node) {
  auto [x, w, groups, window] = read_parts(node, node.input(0, 3), node.input(1));
  x = with_channels(x, w.dim(0));
  const Shape sizes = transposed_sizes(node, window, x);
  const int count = static_cast<int>(sizes.size());
  const Dim inputs = floor_div(w.dim(0), groups);
  const Dim outputs = w.dim(1);

  op::Conv conv{groups, std::vector<op::ConvAxis>(count)};
  Shape positions(count);
  Shape phases(count);
  Shape taps(count);
  for (int i = count - 1; i >= 0; --i) {
    const SlidingAxis& axis = window.axes[i];
    const int at = i + 2;
    phases[i] = axis.stride;
    taps[i] = ceil_div(axis.span(), axis.stride);
    positions[i] = ceil_div(sizes[i] + axis.before, axis.stride);
    conv.axes[i].pad = taps[i] - 1;
    // Dilation puts zeros between the taps.
    w = pad_zeros(reshape(w, spliced(w.shape(), at + 1, at + 1, {1})), at + 1, 0, axis.dilation);
    w = reshape(w, spliced(w.shape(), at, at + 2, {axis.taps * axis.dilation}));
    w = reshape(pad_zeros(w, at, 0, taps[i] * axis.stride), spliced(w.shape(), at, at + 1, {taps[i], axis.stride}));
    w = slice(w, at, taps[i] - 1, taps[i], -1);
  }
  // From [group, in, out, (tap, phase)...] to [group, phase..., out, tap..., in].
  std::vector<int> weight_order{0};
  for (int i = 0; i < count; ++i) weight_order.push_back(4 + (2 * i));
  weight_order.push_back(2);
  for (int i = 0; i < count; ++i) weight_order.push_back(3 + (2 * i));
  weight_order.push_back(1);
  w = transpose(reshape(w, spliced(w.shape(), 0, 1, {groups, inputs})), weight_order);
  Value y = add_conv(x, reshape(w, spliced({groups * product(phases) * outputs, inputs}, 1, 1, taps)), conv, positions);
  if (node.has_input(2)) {
    const Value each = reshape(checked_bias(node.input(2), groups * outputs), {groups, 1, outputs});
    y = y + reshape(broadcast(each, {groups, product(phases), outputs}), {y.dim(-1)});
  }

  // From [batch, position..., group, phase..., out] to [batch, (position, phase)..., group, out].
  std::vector<int> order{0};
  Shape merged{x.dim(0)};
  for (int i = 0; i < count; ++i) {
    order.insert(order.end(), {1 + i, count + 2 + i});
    merged.push_back(positions[i] * phases[i]);
  }
  order.insert(order.end(), {count + 1, (2 * count) + 2});
  merged.push_back(groups * outputs);
  y = reshape(
      transpose(reshape(y, spliced(y.shape(), count + 1, count + 2, spliced({groups, outputs}, 1, 1, phases))), order),
      merged);
  for (int i = 0; i < count; ++i) y = slice(y, i + 1, window.axes[i].before, sizes[i]);
  return {channels_first(y)};
}

}  // namespace

Value convolve(NodeContext& node, Value input, Value weights, Value bias) {
  auto [x, w, groups, window] = read_parts(node, input, weights);
  x = with_channels(x, w.dim(1) * groups);
  const Shape positions = window_positions(window, x, false);
  op::Conv conv{groups};
  for (const SlidingAxis& axis : window.axes) conv.axes.push_back({axis.before, axis.stride, axis.dilation});
  const Value y = add_conv(x, channels_last(w), conv, positions);
  return channels_first(bias ? y + checked_bias(bias, w.dim(0)) : y);
}

Operators convolution_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
  });
  return kRows;
}

}  // namespace keel::onnx
