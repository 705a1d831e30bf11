// Operators that cut or pad along axes.
#include <algorithm>
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/nn/interpolation.h"

namespace keel::onnx {
namespace {

// Models write INT64_MAX for "to the end", which would overflow any arithmetic.
Dim bounded(const Dim& number) {
  return number.is_constant() ? std::clamp(number.value(), -kDimLimit, kDimLimit) : number;
}

std::vector<int> listed_axes(NodeContext& node, size_t input_index, int rank, int count) {
  const std::optional<Integers> given = node.integers("axes", input_index);
  return given ? to_axes(*given, rank) : axis_range(0, std::min(count, rank));
}

// With fixed bounds the axis's size appears only once in the result's, so that a chain of slices stays small.
Value slice_between(Value x, int axis, int64_t start, int64_t end, int64_t step) {
  const Dim& size = x.dim(axis);
  const Dim available = start >= 0 ? size - start : min(size, -start);
  Dim length = end < 0 ? available + end : available;
  if (end >= 0 && end < kDimLimit) length = start >= 0 ? min(size, end) - start : min(size, end) - max(size + start, 0);
  return slice(x, axis, start >= 0 ? min(start, size) : max(size + start, 0), ceil_div(max(length, 0), step), step);
}

Value slice_axis(NodeContext& node, Value x, int axis, const Dim& start, const Dim& end, const Dim& step) {
  constexpr int64_t kLongStep = 1 << 16;
  const bool has_short_step = step.is_constant() && std::abs(step.value()) < kLongStep;
  if (start.is_constant() && end.is_constant() && has_short_step && step.value() > 0)
    return slice_between(x, axis, start.value(), end.value(), step.value());
  const Dim size = x.dim(axis);
  node.builder().require(1 - is_equal(step, 0), "a step is 0");
  const auto position = [&](const Dim& given, const Dim& low, const Dim& high) {
    if (given == kDimLimit || given == -kDimLimit) return given == kDimLimit ? high : min(low, high);
    return clamp(select(is_less(given, 0), given + size, given), low, high);
  };
  const Dim backward = is_less(step, 0);
  const Dim first = position(start, 0, size - backward);
  const Dim last = position(end, -backward, size - backward);
  const Dim count = ceil_div(max(select(backward, first - last, last - first), 0), max(step, -step));
  // A step past the end is never taken, and bounding it keeps strides small.
  return slice(x, axis, max(first, 0), max(count, 0), has_short_step ? step : clamp(step, -size, size));
}

Values slice_axes(NodeContext& node) {
  Value x = node.input(0);
  const Dims starts = node.dims("starts", 1).value_or(Dims());
  const Dims ends = node.dims("ends", 2).value_or(Dims());
  const std::vector<int> axes = listed_axes(node, 3, x.rank(), static_cast<int>(starts.size()));
  const Dims steps = node.has_input(4) ? node.dims(node.input(4)) : Dims(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail(ErrorCode::InvalidModel, "its starts, ends, axes and steps differ in length");
  }
  for (size_t i = 0; i < axes.size(); ++i)
    x = slice_axis(node, x, axes[i], bounded(starts[i]), bounded(ends[i]), bounded(steps[i]));
  return {x};
}

Values split_axis(NodeContext& node) {
  const Value x = node.input(0);
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  const auto parts = static_cast<int64_t>(node.output_count());
  Dims sizes = node.dims("split", 1).value_or(Dims());
  if (parts == 0 || node.integer("num_outputs", parts) != parts || (!sizes.empty() && std::ssize(sizes) != parts)) {
    fail(ErrorCode::InvalidModel, "the number of parts differs from its {} outputs", parts);
  }
  if (sizes.empty()) {
    sizes.assign(parts, ceil_div(x.dim(axis), parts));
    sizes.back() = x.dim(axis) - sizes[0] * (parts - 1);
  }
  return split_into(node, x, axis, sizes);
}

// Where each of `size` padded positions reads from, in an axis of `length` elements.
Value source_positions(Builder& builder, std::string_view mode, const Dim& before, const Dim& size, const Dim& length) {
  builder.require(max(is_less(0, length), is_equal(size, 0)), "an empty axis can only be padded with a constant");
  const Value position = builder.iota(size) - builder.size(before);
  if (mode == "edge") return clip(position, 0.0, builder.size(length - 1));
  return mode == "wrap" ? wrapped(position, length) : mirrored(position, length, false);
}

Values pad_axes(NodeContext& node) {
  Value x = node.input(0);
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims pads = node.dims("pads", 1).value_or(Dims());
  const std::vector<int> axes = listed_axes(node, 3, x.rank(), x.rank());
  if (pads.size() != 2 * axes.size())
    fail(ErrorCode::InvalidModel, "it has {} pads for {} axes", pads.size(), axes.size());
  const bool has_fill = node.has_input(2) && node.input(2).size() != 0;
  const Value fill = has_fill ? node.scalar_input(2) : node.builder().scalar(x.dtype(), node.real("value", 0));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& before = pads[i];
    const Dim& after = pads[i + axes.size()];
    const Dim size = node.as_size(x.dim(axes[i]) + before + after);
    if (mode == "constant" || (provably_at_most(before, 0) && provably_at_most(after, 0))) {
      x = pad(x, axes[i], before, size, fill);
      continue;
    }
    // Negative pads crop first.
    x = slice(x, axes[i], max(-before, 0), node.as_size(x.dim(axes[i]) + min(before, 0) + min(after, 0)));
    x = take(x, axes[i], source_positions(node.builder(), mode, max(before, 0), size, x.dim(axes[i])));
  }
  return {x};
}

Values triangle(NodeContext& node) {
  const Value x = node.input(0, 2);
  const Value diagonal = node.builder().iota(x.dim(-1)) - along_axis(node.builder().iota(x.dim(-2)), 0, 2);
  const Value k = node.has_input(1) ? node.scalar_input(1) : node.builder().size(0);
  return {where(node.flag("upper", true) ? at_most(k, diagonal) : at_most(diagonal, k), x, 0.0)};
}

Values centre_crop_pad(NodeContext& node) {
  Value x = node.input(0);
  const Dims sizes = node.dims(node.input(1));
  const std::vector<int> axes = listed_axes(node, 2, x.rank(), x.rank());
  if (sizes.size() != axes.size())
    fail(ErrorCode::InvalidModel, "it has {} sizes for {} axes", sizes.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    x = pad_zeros(x, axes[i], floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2), node.as_size(sizes[i]));
  }
  return {x};
}

}  // namespace

Operators slicing_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Slice", slice_axes},
      {"Split", split_axis},
      {"Pad", pad_axes},
      {"Trilu", triangle},
      {"CenterCropPad", centre_crop_pad},
  });
  return kRows;
}

}  // namespace keel::onnx
