#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "compiler/passes/integer_products.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/decompose.h"
#include "plan/operations.h"

namespace keel::passes {
namespace {

bool has_kernel(Ref value, const TargetRules& rules) {
  const Op& op = value.node()->op;
  if (!is<op::MatMul, op::Conv, op::Attention, op::Norm, op::Softmax>(op)) return true;
  if (register_type(value.dtype()) != DType::F32) return false;
  if (is<op::Conv>(op)) return value.rank() <= 4 && value.input(1).size() != 0;
  if (!is<op::Attention>(op)) return true;
  return is_static(Shape{value.input(0).dim(-1), value.dim(-1)}) && rules.has_attention(value);
}

// In a chain of convolutions, each has the one before it as its residual. The first adds the bias and the last
// activates.
op::Epilogue epilogue_of_tap(op::Epilogue whole, bool is_first, bool is_last) {
  std::vector<op::Epilogue::Step>& steps = whole.steps;
  const auto activates = [](const auto& step) { return std::holds_alternative<Activation>(step); };
  if (!is_first) {
    std::erase(steps, op::Epilogue::Step(op::step::Bias{}));
    if (!whole.has<op::step::Residual>()) steps.insert(std::ranges::find_if(steps, activates), op::step::Residual{});
  }
  if (!is_last) std::erase_if(steps, activates);
  return whole;
}

// A convolution over three axes or more, as ones over an axis fewer whose images are the slices of the first. That
// copies the input once for each tap of that axis, where im2col would for each tap of the whole window.
Value by_slices(op::Conv conv, const Values& operands, const Type& type) {
  // Each tap of a depthwise convolution is a step of its own.
  constexpr int64_t kMostChained = 16;
  Value x = operands[operation::kInput];
  const Value w = operands[operation::kWeights];
  Builder& builder = x.builder();
  const op::ConvAxis first = conv.axes[0];
  conv.axes.erase(conv.axes.begin());
  const Dim& slices = type.shape[1];
  const int64_t taps = w.dim(1).value();
  x = pad_zeros(x, 1, first.pad, max((slices - 1) * first.stride + (taps - 1) * first.dilation + 1, 0));
  x = window(x, 1, slices, taps, first.stride, first.dilation);
  x = reshape(x, spliced(x.shape(), 0, 2, {x.dim(0) * slices}));
  const Type flat_type{type.dtype, spliced(type.shape, 0, 2, {x.dim(0)})};
  Value y = operands[operation::kResidual] ? reshape(operands[operation::kResidual], flat_type.shape) : Value();
  if (conv.groups > 1 && w.dim(-1) == 1 && taps <= kMostChained) {
    const auto tap_of = [](Value v, int64_t tap) { return reshape(slice(v, 1, tap, 1), spliced(v.shape(), 1, 2, {})); };
    for (int64_t tap = 0; tap < taps; ++tap) {
      op::Conv part = conv;
      part.epilogue = epilogue_of_tap(conv.epilogue, tap == 0, tap + 1 == taps);
      y = builder.add(part, {tap_of(x, tap), tap_of(w, tap), tap == 0 ? operands[operation::kBias] : Value(), y},
                      flat_type);
    }
    return reshape(y, type.shape);
  }
  // The taps join the channels of each group.
  const auto with_taps_as_channels = [&](Value v, int64_t groups) {
    const int last = v.rank() - 1;
    v = move_axis(reshape(v, spliced(v.shape(), last, last + 1, {groups, w.dim(-1)})), 1, last);
    return reshape(v, spliced(v.shape(), last - 1, last + 2, {groups * taps * w.dim(-1)}));
  };
  y = builder.add(conv,
                  {with_taps_as_channels(x, conv.groups), with_taps_as_channels(w, 1), operands[operation::kBias], y},
                  flat_type);
  return reshape(y, type.shape);
}

// Pads an axis with zeros to a multiple.
Value padded_to_multiple(Value x, int axis, int64_t multiple) {
  return pad_zeros(x, axis, 0, ceil_div(x.dim(axis), multiple) * multiple);
}

Value fit_matmul(const op::MatMul& matmul, Values operands, const Type& type, int64_t multiple) {
  Value& a = operands[0];
  Value& b = operands[1];
  const int batch_axes = b.rank() - 2;
  const Dim batch = product(subshape(b.shape(), 0, batch_axes));
  const Shape shape{batch, product(subshape(a.shape(), batch_axes, a.rank() - 1)), b.dim(-2)};
  a = padded_to_multiple(reshape(a, {batch, shape[1], a.dim(-1)}), 2, multiple);
  b = padded_to_multiple(reshape(b, {batch, shape[2], b.dim(-1)}), 2, multiple);
  if (operands[3]) operands[3] = reshape(operands[3], shape);
  return reshape(a.builder().add(matmul, operands, {type.dtype, shape}), type.shape);
}

// For a Conv or an IntegerProduct.
class ConvFitter {
 public:
  ConvFitter(Op op, Values operands, Type type)
      : op_(std::move(op)), conv_(*conv_of(op_)), operands_(std::move(operands)), type_(std::move(type)) {
    if (conv_.axes.empty()) {
      const Dim rows = product(subshape(shape_, 0, x_.rank() - 1));
      conv_.axes.emplace_back();
      x_ = reshape(x_, {1, rows, x_.dim(-1)});
      w_ = with_unit_axis(w_, 1);
      shape_ = {1, rows, shape_.back()};
    }
    if (conv_.axes.size() == 1) {
      conv_.axes.insert(conv_.axes.begin(), op::ConvAxis{});
      x_ = with_unit_axis(x_, 1);
      w_ = with_unit_axis(w_, 1);
      shape_ = spliced(shape_, 1, 1, {1});
    }
    if (operands_[3]) operands_[3] = reshape(operands_[3], shape_);
  }

  Value fitted(int64_t multiple) {
    const int64_t channels = w_.dim(3).value();
    if (channels == 1 && conv_.groups > 1) {
      make_depthwise();
    } else if (multiple > 1) {
      // The weights are padded with zeros, which must be their zero points once these are added back.
      shift_weights(MapOp::Sub);
      align(channels, multiple);
      shift_weights(MapOp::Add);
    }
    return x_.builder().add(op_, operands_, type_);
  }

 private:
  void shift_weights(MapOp op) {
    const Value zero_points = is<op::IntegerProduct>(op_) ? operands_[op::IntegerProduct::kWeightZeroPoints] : Value();
    if (zero_points) w_ = binary(op, w_, along_axis(zero_points, 0, 4));
  }

  void align(int64_t channels, int64_t multiple) {
    const bool is_first_layer = channels < multiple && conv_.groups * conv_.merged_groups == 1 &&
                                std::ranges::all_of(axis_range(0, 2), [&](int axis) { return windows_tile(axis); });
    if (is_first_layer && block_size(1) == 1 && conv_.axes[1].stride > 1 && 2 * channels <= multiple) {
      unfold_width(multiple);
    } else if (is_first_layer) {
      space_to_depth(multiple);
    } else {
      x_ = padded_to_multiple(reshape(x_, spliced(x_.shape(), 3, 4, {conv_.groups, channels})), 4, multiple);
      x_ = reshape(x_, spliced(x_.shape(), 3, 5, {x_.dim(4) * conv_.groups}));
      w_ = padded_to_multiple(w_, 3, multiple);
    }
  }

  // Where a channel has several filters, it is repeated for each.
  void make_depthwise() {
    x_ = repeat_each(x_, 3, floor_div(w_.dim(0), conv_.groups));
    conv_.groups = w_.dim(0).value();
    conv_.depthwise = true;
    w_ = transpose(reshape(w_, subshape(w_.shape(), 0, 3)), {1, 2, 0});
  }

  [[nodiscard]] bool windows_tile(int axis) const {
    const op::ConvAxis& step = conv_.axes[axis];
    return step.dilation == 1 && step.stride <= w_.dim(axis + 1).value();
  }

  // Blocks that did not divide the window would bring pixels beside it under zero weights, which only integers survive.
  [[nodiscard]] int64_t block_size(int axis) const {
    const int64_t stride = conv_.axes[axis].stride;
    return is<op::IntegerProduct>(op_) ? stride : std::gcd(stride, w_.dim(axis + 1).value());
  }

  // For a first layer whose pixels form no blocks: each row of a window becomes one pixel.
  void unfold_width(int64_t multiple) {
    const Dim taps = w_.dim(2);
    const op::ConvAxis across = std::exchange(conv_.axes[1], {});
    x_ = pad_zeros(x_, 2, across.pad, (shape_[2] - 1) * across.stride + taps);
    x_ = window(x_, 2, shape_[2], taps, across.stride, 1);
    x_ = padded_to_multiple(reshape(x_, spliced(x_.shape(), 3, 5, {taps * w_.dim(3)})), 3, multiple);
    w_ = padded_to_multiple(reshape(w_, spliced(w_.shape(), 2, 4, {1, taps * w_.dim(3)})), 3, multiple);
  }

  // A first layer has too few channels to fill a vector, and padding them would multiply mostly zeros. Each block of up
  // to stride x stride pixels becomes one pixel instead. The padding is written out too, so the kernel sees no borders.
  void space_to_depth(int64_t multiple) {
    const int64_t block_height = block_size(0);
    const int64_t block_width = block_size(1);
    // Images are usually planar, where a block's row is a whole vector if it is wide enough.
    const bool channels_outermost = block_width % multiple == 0;
    const auto rearranged = [&](Value v, const Shape& before, const Shape& blocks, int32_t padding) {
      const Value fill = v.builder().scalar(v.dtype(), padding);
      v = pad(pad(v, 1, before[0], blocks[0] * block_height, fill), 2, before[1], blocks[1] * block_width, fill);
      v = padded_to_multiple(v, 3, multiple / std::gcd(multiple, block_height * block_width));
      const Dim channels = v.dim(3) * block_height * block_width;
      v = reshape(v, {v.dim(0), blocks[0], block_height, blocks[1], block_width, v.dim(3)});
      v = transpose(v, channels_outermost ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 1, 3, 2, 4, 5});
      return reshape(v, {v.dim(0), blocks[0], blocks[1], channels});
    };
    const Shape taps{ceil_div(w_.dim(1), block_height), ceil_div(w_.dim(2), block_width)};
    const auto* integer = std::get_if<op::IntegerProduct>(&op_);
    const std::array strides{conv_.axes[0].stride / block_height, conv_.axes[1].stride / block_width};
    const auto blocks = [&](int axis) { return (shape_[axis + 1] - 1) * strides.at(axis) + taps[axis]; };
    x_ = rearranged(x_, {conv_.axes[0].pad, conv_.axes[1].pad}, {blocks(0), blocks(1)},
                    integer != nullptr ? integer->padding : 0);
    w_ = rearranged(w_, {0, 0}, taps, 0);
    conv_.axes = {{.stride = strides[0]}, {.stride = strides[1]}};
  }

  Op op_;
  op::Conv& conv_;
  Values operands_;
  Type type_;
  Value& x_ = operands_[0];
  Value& w_ = operands_[1];
  Shape& shape_ = type_.shape;
};

}  // namespace

Graph legalise(const Graph& graph, const TargetRules& rules) {
  bool changed = false;
  const auto decompose_unsupported = [&](Rewriter& rewriter, Ref old) {
    if (has_kernel(old, rules)) return Value();
    changed = true;
    const Values operands = rewriter.inputs(old);
    if (const auto* conv = old.as<op::Conv>(); conv != nullptr && conv->merged_groups == 1 && old.rank() > 4 &&
                                               register_type(old.dtype()) == DType::F32 && old.input(1).size() != 0)
      return by_slices(*conv, operands, old.type());
    const Value exact = old.as<op::MatMul>() != nullptr ? product_in_float32(operands[0], operands[1]) : Value();
    return exact ? exact : decompose(old.node()->op, operands, old.type());
  };
  Graph supported = rewrite(expand_composites(graph, false), decompose_unsupported);
  while (std::exchange(changed, false)) supported = rewrite(supported, decompose_unsupported);

  return rewrite(supported, [&](Rewriter& rewriter, Ref old) {
    const Op& op = old.node()->op;
    if (!is<op::MatMul, op::Conv, op::IntegerProduct>(op)) return Value();
    const int64_t multiple = std::max<int64_t>(rules.traits().alignment / size_of(old.input(0).dtype()), 1);
    if (const auto* matmul = old.as<op::MatMul>())
      return fit_matmul(*matmul, rewriter.inputs(old), old.type(), multiple);
    return reshape(ConvFitter(op, rewriter.inputs(old), old.type()).fitted(multiple), old.shape());
  });
}

}  // namespace keel::passes
