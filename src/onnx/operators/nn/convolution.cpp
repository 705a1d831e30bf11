// Convolution and transposed convolution.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/sliding_window.h"
#include "reference/evaluate.h"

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
  // A kernel is made for weights of one shape, which a plan for the actual input shapes can give it.
  const bool is_piece = node.scope().state().guesser == nullptr;
  if (!is_static(w.shape()) && !is_piece && std::ranges::none_of(w.shape(), &Dim::depends_on_data))
    throw NeedsInputValues({}, "its weights must have a fixed shape");
  if (const std::optional<Integers> given = node.find<Integers>("kernel_shape")) {
    w = expect_shape(w, spliced(w.shape(), 2, w.rank(), Shape(given->begin(), given->end())),
                     "kernel_shape differs from the weights, which have shape {} and not {}");
  }
  const int64_t groups = node.integer("group", 1);
  const Dim whole_groups = groups * floor_div(w.dim(0), groups);
  node.builder().require(groups < 1 ? 0 : is_equal(whole_groups, w.dim(0)),
                         "weights of shape {} cannot be split into {} groups", {w.shape(), {groups}});
  w = expect_shape(w, with_dim(w.shape(), 0, whole_groups), "the weights have shape {}, not {}");
  // The window has one tap along an axis whose taps only the run knows; see positions_for().
  Integers taps;
  for (const Dim& size : subshape(w.shape(), 2, w.rank())) taps.push_back(size.is_constant() ? size.value() : 1);
  return {channels_last(x), w, groups, read_window(node, taps)};
}

// Like window_positions(), but the kernel's sizes may be symbolic.
Shape positions_for(SlidingWindow& window, Value x, Value w) {
  const auto further_reach = [&](int i) { return (w.dim(i + 2) - window.axes[i].taps) * window.axes[i].dilation; };
  for (int i = 0; i < std::ssize(window.axes); ++i) {
    SlidingAxis& axis = window.axes[i];
    if (further_reach(i) == 0) continue;
    const Dim padded = x.dim(i + 1) + axis.before + axis.after;
    x.builder().require(min(is_less(0, w.dim(i + 2)), window.pads_to_same() ? 1 : is_less(further_reach(i), padded)),
                        "weights of shape {} do not fit an axis of size {}", {w.shape(), {x.dim(i + 1)}});
    axis.after = axis.after - further_reach(i);
  }
  const Shape positions = window_positions(window, x);
  for (int i = 0; i < std::ssize(window.axes) && window.pads_to_same(); ++i) {
    const Dim reach = (positions[i] - 1) * window.axes[i].stride + window.axes[i].span() + further_reach(i);
    window.spread_padding(i, max(reach - x.dim(i + 1), 0));
  }
  return positions;
}

Value with_channels(Value x, const Dim& channels) {
  x.builder().require(is_equal(x.dim(-1), channels), "the input has {} channels, but the weights expect {}",
                      {{x.dim(-1)}, {channels}});
  return expect_shape(x, with_dim(x.shape(), x.rank() - 1, channels), "the input has shape {}, not {}");
}

// Both operands are channels-last. If only the run knows the weights' sizes, this becomes im2col and a GEMM.
Value add_conv(Value x, Value w, const op::Conv& conv, const Shape& positions) {
  const Type type{x.dtype(), spliced({x.dim(0), w.dim(0)}, 1, 1, positions)};
  if (!is_static(w.shape())) return cast(decompose(conv, {x, w, {}, {}}, type), type.dtype);
  return x.builder().add(conv, {x, w, {}, {}}, type);
}

Value checked_bias(Value bias, const Dim& channels) {
  return expect_shape(bias, {channels}, "the bias has shape {}, but the weights need {}");
}

Values convolution(NodeContext& node) {
  return {convolve(node, node.input(0, 3), node.input(1), node.optional_input(2))};
}

// The size of the result along each spatial axis. Settles automatic padding.
Shape transposed_sizes(NodeContext& node, SlidingWindow& window, Value x, Value w) {
  for (int axis = 2; axis < w.rank(); ++axis) fixed_size(w.dim(axis), "the kernel's shape");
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

// Output position q * stride + phase meets only the taps t with t * dilation = lag * stride + phase, from the input at
// q - lag. These are neighbouring phases whose taps have the same lags.
struct PhaseRun {
  int64_t first = 0, count = 0;
  int64_t first_tap = 0;  // of the first phase; each further phase begins one tap later
  int64_t taps = 0;
};

constexpr int64_t kMostPhaseRuns = 4096;

// The runs that have taps, in order.
std::vector<PhaseRun> phase_runs(const SlidingAxis& axis) {
  const int64_t period = axis.stride / std::gcd(axis.stride, axis.dilation);
  std::vector<PhaseRun> runs;
  for (int64_t tap = 0; tap < std::min(period, axis.taps); ++tap) {
    const int64_t taps = ceil_div(axis.taps - tap, period);
    if (axis.dilation == 1 && tap > 0 && runs.back().taps == taps) {
      ++runs.back().count;
    } else {
      runs.push_back({tap * axis.dilation % axis.stride, 1, tap, taps});
    }
  }
  std::ranges::sort(runs, {}, &PhaseRun::first);
  return runs;
}

// Each combination of runs is an ordinary convolution with a set of output channels for each phase. One for all phases
// would need zero weights, through which a NaN or an infinity would reach outputs that do not depend on it.
class PhaseConvolver {
 public:
  // If `is_depthwise`, the weights have one input channel, which for each output channel is the one of that number.
  PhaseConvolver(const ConvParts& parts, Shape positions, bool is_depthwise)
      : parts_(parts), positions_(std::move(positions)), is_depthwise_(is_depthwise) {}

  // [batch, position..., group, phase..., out]
  [[nodiscard]] Value all_phases() const { return along(0, parts_.w, {parts_.groups}); }

 private:
  [[nodiscard]] int rank() const { return static_cast<int>(positions_.size()); }

  // The weights' first `index` spatial axes are already split into taps and phases.
  [[nodiscard]] Value along(int index, Value w, const op::Conv& conv) const {
    if (index == rank()) return convolved(w, conv);
    const SlidingAxis& axis = parts_.window.axes[index];
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const int at = 2 + (2 * index);
    const int phase_axis = rank() + 2 + index;
    const std::vector<PhaseRun> runs = phase_runs(axis);
    Values parts;
    int64_t start = 0;
    for (const PhaseRun& run : runs) {
      const int64_t dilation = axis.dilation / common;
      op::Conv longer = conv;
      longer.axes.push_back({(run.first_tap * axis.dilation / axis.stride) + ((run.taps - 1) * dilation), 1, dilation});
      const Value taps = slice(w, at, run.first_tap, w.dim(at) - run.first_tap);
      const Value y =
          along(index + 1, reversed(window(taps, at, run.taps, run.count, axis.stride / common, 1), at), longer);
      const int64_t end = &run == &runs.back() ? axis.stride : run.first + run.count;
      parts.push_back(pad_zeros(y, phase_axis, run.first - start, end - start));
      start = end;
    }
    return concat(parts, phase_axis);
  }

  [[nodiscard]] Value convolved(Value w, op::Conv conv) const {
    const Dim inputs = floor_div(w.dim(0), conv.groups);
    const Dim outputs = w.dim(1);
    Shape taps;
    Shape channels{conv.groups};
    // From [group, in, out, (tap, phase)...] to [group, phase..., out, tap..., in].
    std::vector<int> order{0};
    for (int i = 0; i < rank(); ++i) {
      order.push_back(4 + (2 * i));
      channels.push_back(w.dim(3 + (2 * i)));
    }
    order.push_back(2);
    channels.push_back(outputs);
    for (int i = 0; i < rank(); ++i) {
      order.push_back(3 + (2 * i));
      taps.push_back(w.dim(2 + (2 * i)));
    }
    order.push_back(1);
    w = transpose(reshape(w, spliced(w.shape(), 0, 1, {conv.groups, inputs})), order);
    Value x = parts_.x;
    if (is_depthwise_) {
      conv.groups = product(channels).value();
      const Shape copies = spliced(x.shape(), rank() + 1, rank() + 1, {floor_div(conv.groups, outputs)});
      x = reshape(broadcast(with_unit_axis(x, rank() + 1), copies), with_dim(x.shape(), rank() + 1, conv.groups));
    }
    const Value y = add_conv(x, reshape(w, spliced({product(channels), inputs}, 1, 1, taps)), conv, positions_);
    return reshape(y, spliced(y.shape(), rank() + 1, rank() + 2, channels));
  }

  const ConvParts& parts_;
  Shape positions_;
  bool is_depthwise_;
};

// The phases are computed apart, and then interleaved. The bias may be absent, and the result has its channels last.
Value by_phases(ConvParts parts, Value bias, const Shape& sizes) {
  auto& [x, w, groups, window] = parts;
  // As one group, a depthwise layer has its channels inside its phases, so that both rearrangements move whole pixels.
  const bool is_depthwise = groups > 1 && w.dim(0) == groups && w.dim(1) == 1;
  if (is_depthwise) w = reshape(w, spliced(w.shape(), 0, 2, {1, std::exchange(groups, 1)}));
  const int count = static_cast<int>(sizes.size());
  const Dim outputs = w.dim(1);
  Shape positions;
  Shape phases;
  int64_t convolutions = 1;
  for (int i = 0; i < count; ++i) {
    convolutions *= std::ssize(phase_runs(window.axes[i]));
    if (convolutions > kMostPhaseRuns)
      fail(ErrorCode::Unsupported, "its strides and dilations split it into more than {} convolutions", kMostPhaseRuns);
    phases.emplace_back(window.axes[i].stride);
    positions.push_back(ceil_div(sizes[i] + window.axes[i].before, window.axes[i].stride));
  }
  Value y = PhaseConvolver(parts, positions, is_depthwise).all_phases();
  // With the channels as one axis, the bias can join the convolution's epilogue.
  y = reshape(y, spliced(y.shape(), count + 1, y.rank(), {groups * product(phases) * outputs}));
  if (bias) {
    const Value each = reshape(bias, {groups, 1, outputs});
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
  return y;
}

// Transposed convolution as GEMM and col2im: every input is multiplied by every tap, and each output adds up the terms
// that fall on it. That stores more than by_phases(), but never multiplies a weight by a zero of padding.
Value by_col2im(const ConvParts& parts, Value bias, const Shape& sizes) {
  const auto& [x, w, groups, window] = parts;
  const int count = static_cast<int>(sizes.size());
  const Dim inputs = floor_div(w.dim(0), groups);
  const Shape pixels = subshape(x.shape(), 0, count + 1);
  const Shape columns = spliced({w.dim(1)}, 0, 0, subshape(w.shape(), 2, w.rank()));
  Value y = dot(move_axis(reshape(x, {product(pixels), groups, inputs}), 1, 0),
                transposed(reshape(channels_last(w), {groups, inputs, product(columns)})));
  // From [group, batch, position..., tap..., out] to [batch, (position, tap)..., group, out].
  std::vector<int> order{1};
  for (int i = 0; i < count; ++i) order.insert(order.end(), {2 + i, count + 2 + i});
  order.insert(order.end(), {0, (2 * count) + 2});
  y = transpose(reshape(y, spliced(spliced(columns, 0, 0, pixels), 0, 0, {groups})), order);
  Builder& builder = x.builder();
  for (int i = 0; i < count; ++i) {
    const SlidingAxis& axis = window.axes[i];
    const Value tap = builder.iota(axis.taps);
    const Value reach =
        along_axis(builder.iota(sizes[i]), 0, 2) + builder.size(axis.before) - tap * builder.size(axis.dilation);
    const Value position = reach / builder.size(axis.stride);
    const Value falls_here = both(at_most(0.0, reach), equal(position * builder.size(axis.stride), reach));
    y = reshape(y, spliced(y.shape(), i + 1, i + 3, {y.dim(i + 1) * axis.taps}));
    y = gather(y, i + 1, where(falls_here, position * builder.size(axis.taps) + tap, -1.0));
    y = reshape(reduce(ReduceOp::Sum, widened(y), {i + 2}), spliced(y.shape(), i + 2, i + 3, {}));
  }
  y = cast(reshape(y, spliced(y.shape(), count + 1, count + 3, {groups * w.dim(1)})), x.dtype());
  return plus_optional(y, bias);
}

Values transposed_convolution(NodeContext& node) {
  ConvParts parts = read_parts(node, node.input(0, 3), node.input(1));
  auto& [x, w, groups, window] = parts;
  x = with_channels(x, w.dim(0));
  const Shape sizes = transposed_sizes(node, window, x, w);
  const Value bias = node.has_input(2) ? checked_bias(node.input(2), groups * w.dim(1)) : Value();
  // The phases' convolutions pad the image, and a weight that is not finite would spoil the outputs at its border.
  const bool may_pad = !is_float(w.dtype()) || reference::is_finite_constant(w);
  return {channels_first(may_pad ? by_phases(parts, bias, sizes) : by_col2im(parts, bias, sizes))};
}

}  // namespace

Value convolve(NodeContext& node, Value input, Value weights, Value bias) {
  auto [x, w, groups, window] = read_parts(node, input, weights);
  x = with_channels(x, w.dim(1) * groups);
  const Shape positions = positions_for(window, x, w);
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
