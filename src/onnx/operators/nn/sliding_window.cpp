#include "onnx/operators/nn/sliding_window.h"

#include <algorithm>

namespace keel::onnx {
namespace {

// Keeps every product of two window attributes far from overflow.
constexpr int64_t kGreatestAttribute = int64_t{1} << 24;

void check_numbers(const Integers& numbers, std::string_view name, int64_t least) {
  if (std::ranges::any_of(numbers, [&](int64_t number) { return number < least || number > kGreatestAttribute; })) {
    fail(ErrorCode::InvalidModel, "{} is [{}], but each must be from {} to {}", name, joined(numbers, ", "), least,
         kGreatestAttribute);
  }
}

}  // namespace

void SlidingAxis::require_fit(Builder& builder, const Dim& fits, const Dim& size) const {
  builder.require(fits, "an axis of size {} is too small for a window of {}", {{size}, {span()}});
}

void SlidingWindow::spread_padding(size_t axis, const Dim& total) {
  axes[axis].before = auto_pad == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
  axes[axis].after = total - axes[axis].before;
}

Integers window_attribute(NodeContext& node, std::string_view name, size_t count, int64_t least) {
  Integers numbers = node.find<Integers>(name).value_or(Integers());
  if (numbers.empty()) numbers.assign(count, least);
  if (numbers.size() != count)
    fail(ErrorCode::InvalidModel, "{} has {} numbers, but the input's axes need {}", name, numbers.size(), count);
  check_numbers(numbers, name, least);
  return numbers;
}

SlidingWindow read_window(NodeContext& node, const Integers& taps) {
  const size_t count = taps.size();
  check_numbers(taps, "the kernel's shape", 1);
  const Integers strides = window_attribute(node, "strides", count, 1);
  const Integers dilations = window_attribute(node, "dilations", count, 1);
  Integers pads = window_attribute(node, "pads", 2 * count, 0);
  SlidingWindow window{{}, node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})};
  if (window.auto_pad != "NOTSET") std::ranges::fill(pads, 0);
  for (size_t i = 0; i < count; ++i)
    window.axes.push_back({taps[i], strides[i], dilations[i], pads[i], pads[i + count]});
  return window;
}

Shape window_positions(SlidingWindow& window, Value x) {
  Shape positions;
  for (int i = 0; i < std::ssize(window.axes); ++i) {
    const SlidingAxis& axis = window.axes[i];
    const Dim& size = x.dim(i + 1);
    Dim count = ceil_div(size, axis.stride);
    if (window.pads_to_same()) {
      window.spread_padding(i, max((count - 1) * axis.stride + axis.span() - size, 0));
    } else {
      count = floor_div(axis.room_in(size), axis.stride) + 1;
      axis.require_fit(x.builder(), is_less(0, count), size);
    }
    positions.push_back(max(count, 0));
  }
  return positions;
}

Value channels_last(Value x) { return move_axis(x, 1, x.rank() - 1); }

Value channels_first(Value x) { return move_axis(x, x.rank() - 1, 1); }

}  // namespace keel::onnx
