#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "ir/decompose.h"
#include "passes/integer_products.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::passes {
namespace {

bool has_kernel(Ref value, const KernelLimits& limits) {
  const Op& op = value.node()->op;
  if (!is<op::MatMul, op::Conv, op::Attention, op::Norm, op::Softmax>(op)) return true;
  if (register_type(value.dtype()) != DType::F32) return false;
  if (is<op::Conv>(op)) return value.rank() <= 4 && value.input(1).size() != 0;
  if (!is<op::Attention>(op)) return true;
  const Shape depths{value.input(0).dim(-1), value.dim(-1)};
  return is_static(depths) && limits.has_attention(value.dtype(), depths[0].value(), depths[1].value());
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

class ConvFitter {
 public:
  ConvFitter(op::Conv conv, const Values& operands, const Type& type)
      : conv_(std::move(conv)), x_(operands[0]), w_(operands[1]), bias_(operands[2]), shape_(type.shape) {
    if (conv_.axes.size() == 1) {
      conv_.axes.insert(conv_.axes.begin(), op::ConvAxis{});
      x_ = reshape(x_, spliced(x_.shape(), 1, 1, {1}));
      w_ = reshape(w_, spliced(w_.shape(), 1, 1, {1}));
      shape_ = spliced(shape_, 1, 1, {1});
    }
    if (operands[3]) residual_ = reshape(operands[3], shape_);
  }

  Value fitted(int64_t multiple) {
    const int64_t channels = w_.dim(3).value();
    if (channels == 1 && conv_.groups > 1) {
      make_depthwise();
    } else if (channels < multiple && conv_.groups == 1 &&
               std::ranges::all_of(axis_range(0, 2), [&](int axis) { return windows_tile(axis); })) {
      space_to_depth(multiple);
    } else {
      x_ = padded_to_multiple(reshape(x_, spliced(x_.shape(), 3, 4, {conv_.groups, channels})), 4, multiple);
      x_ = reshape(x_, spliced(x_.shape(), 3, 5, {x_.dim(4) * conv_.groups}));
      w_ = padded_to_multiple(w_, 3, multiple);
    }
    return x_.builder().add(conv_, {x_, w_, bias_, residual_}, {x_.dtype(), shape_});
  }

 private:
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

  // A first layer has too few channels to fill a vector, and padding them would multiply mostly zeros. Each block of
  // stride x stride pixels becomes one pixel instead. The padding is written out too, so the kernel sees no borders.
  void space_to_depth(int64_t multiple) {
    const int64_t block_height = conv_.axes[0].stride;
    const int64_t block_width = conv_.axes[1].stride;
    // Images are usually planar, where a block's row is a whole vector if it is wide enough.
    const bool channels_outermost = block_width % multiple == 0;
    const auto rearranged = [&](Value v, const Shape& before, const Shape& blocks) {
      v = pad_zeros(pad_zeros(v, 1, before[0], blocks[0] * block_height), 2, before[1], blocks[1] * block_width);
      v = padded_to_multiple(v, 3, multiple / std::gcd(multiple, block_height * block_width));
      const Dim channels = v.dim(3) * block_height * block_width;
      v = reshape(v, {v.dim(0), blocks[0], block_height, blocks[1], block_width, v.dim(3)});
      v = transpose(v, channels_outermost ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 1, 3, 2, 4, 5});
      return reshape(v, {v.dim(0), blocks[0], blocks[1], channels});
    };
    const Shape taps{ceil_div(w_.dim(1), block_height), ceil_div(w_.dim(2), block_width)};
    x_ = rearranged(x_, {conv_.axes[0].pad, conv_.axes[1].pad}, {shape_[1] + taps[0] - 1, shape_[2] + taps[1] - 1});
    w_ = rearranged(w_, {0, 0}, taps);
    conv_.axes.assign(2, {});
  }

  op::Conv conv_;
  Value x_, w_, bias_, residual_;
  Shape shape_;
};

}  // namespace

Graph legalise(const Graph& graph, const KernelLimits& limits) {
  bool changed = false;
  const auto decompose_unsupported = [&](Rewriter& rewriter, Ref old) {
    if (has_kernel(old, limits)) return Value();
    changed = true;
    const Values operands = rewriter.inputs(old);
    const Value exact = old.as<op::MatMul>() != nullptr ? product_in_float32(operands[0], operands[1]) : Value();
    return exact ? exact : decompose(old.node()->op, operands, old.type());
  };
  Graph supported = rewrite(graph, decompose_unsupported);
  while (std::exchange(changed, false)) supported = rewrite(supported, decompose_unsupported);

  return rewrite(supported, [&](Rewriter& rewriter, Ref old) {
    const int64_t multiple = std::max<int64_t>(limits.alignment / size_of(old.dtype()), 1);
    if (const auto* matmul = old.as<op::MatMul>())
      return fit_matmul(*matmul, rewriter.inputs(old), old.type(), multiple);
    const auto* conv = old.as<op::Conv>();
    return conv != nullptr ? reshape(ConvFitter(*conv, rewriter.inputs(old), old.type()).fitted(multiple), old.shape())
                           : Value();
  });
}

}  // namespace keel::passes
