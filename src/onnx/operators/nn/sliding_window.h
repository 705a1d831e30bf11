// The attributes that convolutions and pools share. Both are lowered with the channels last, as the kernels want them;
// the transposes between neighbours cancel.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

struct SlidingAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before, after;  // padding

  // From the first tap to the last.
  [[nodiscard]] int64_t span() const { return ((taps - 1) * dilation) + 1; }
  // How far a window can slide along the padded axis.
  [[nodiscard]] Dim room_in(const Dim& size) const { return size + before + after - span(); }
  void require_fit(Builder& builder, const Dim& fits, const Dim& size) const;
};

struct SlidingWindow {
  std::vector<SlidingAxis> axes;
  std::string_view auto_pad;

  [[nodiscard]] bool pads_to_same() const { return auto_pad.starts_with("SAME"); }
  // Splits `total` between the ends of an axis as auto_pad says.
  void spread_padding(size_t axis, const Dim& total);
};

// A list with `count` numbers, each at least `least`, which is also their default.
Integers window_attribute(NodeContext& node, std::string_view name, size_t count, int64_t least);

SlidingWindow read_window(NodeContext& node, const Integers& taps);

// The number of windows along each spatial axis of the channels-last x. Settles automatic padding.
Shape window_positions(SlidingWindow& window, Value x);

// As Conv, with the node's attributes. The bias may be absent.
Value convolve(NodeContext& node, Value input, Value weights, Value bias);

Value channels_last(Value x);
Value channels_first(Value x);

}  // namespace keel::onnx
