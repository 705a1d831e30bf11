// What the steps of a plan do, as plain data with symbolic sizes. Every back end has kernels for all but Composite,
// which stands for whatever one back end's patterns make. Strides count elements. An operand without strides is dense
// and row-major. Every operand is aligned to its element size and to TargetTraits::alignment, but nothing may be read
// or written past its end.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/attention_rules.h"
#include "base/dtype.h"
#include "base/quantisation.h"
#include "base/residual_role.h"
#include "base/scalar_ops.h"
#include "plan/loop_program.h"
#include "shape/shape.h"

namespace keel {
struct Graph;
class KernelKind;
}  // namespace keel

namespace keel::operation {

// The form of epilogue that kernels take: y = activation(scale * sum + bias[channel] + residual), all in float32.
// The bias is float32; the residual has y's type and shape. A late residual is added or multiplied after the activation
// instead, and is only for a float MatMul, or a float Conv without merged groups.
struct Epilogue {
  float scale = 1;
  bool has_bias = false;
  bool has_residual = false;
  Activation activation;
  ResidualRole role = ResidualRole::Addend;

  [[nodiscard]] bool is_late() const { return role != ResidualRole::Addend; }
};

// The operands of MatMul, Conv and DepthwiseConv.
enum ProductOperand : std::uint8_t { kInput, kWeights, kBias, kResidual, kProduct };

// y[batch, m, n] = epilogue(sum over k of a[batch, m, k] * b[batch, n, k]); a is the input, b the weights.
// a is dense along k. With a TargetTraits::alignment, so is b, and k and all strides are multiples of it in bytes;
// m and n are arbitrary. A batch stride may be 0, and k may be 0.
struct MatMul {
  DType dtype = DType::F32;
  Dim batch, m, n, k;
  Dim a_batch_stride, a_row_stride;
  Dim b_batch_stride, b_row_stride, b_k_stride;
  Epilogue epilogue;
  bool constant_weights = false;  // no launch writes them, so they may be read while earlier launches still run
  int64_t joined_columns = 0;     // if y is a run of the columns of a wider matrix, how many that has; no residual then
};

struct MatMulSizes {
  int64_t batch = 0, m = 0, n = 0, k = 0;
  int64_t a_batch_stride = 0, a_row_stride = 0;
  int64_t b_batch_stride = 0, b_row_stride = 0, b_k_stride = 0;
  int64_t y_row_stride = 0;
};

// Batches with the same weights and evenly spaced rows become one taller matrix.
MatMulSizes sizes_of(const MatMul& op, SymbolValues symbols);

// One spatial axis: output position o reads input positions o * stride - pad + tap * dilation, and zero outside.
struct WindowAxis {
  Dim input, output;
  Dim pad;  // before the first element; never negative
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
};

// x[batch, H, W, groups * in_channels] with w[groups * out_channels, taps H, taps W, in_channels] gives
// y[batch, H', W', groups * out_channels]. With a TargetTraits::alignment, in_channels is a multiple of it in bytes.
struct Conv {
  DType dtype = DType::F32;
  Dim batch;
  int64_t groups = 1;
  int64_t in_channels = 0;   // in one group; never 0
  int64_t out_channels = 0;  // in one group
  std::array<WindowAxis, 2> window;
  Epilogue epilogue;
  bool constant_weights = false;  // as for MatMul
  // The rest is only for a target whose rules or patterns ask for it. The first two are for one group.
  int64_t joined_channels = 0;  // if y is a run of the channels of a wider image, how many that has; no residual then
  // How many of y's rows and columns each pixel of a smaller residual stands for. They divide y's sizes.
  std::array<int64_t, 2> residual_repeats{1, 1};
  // Never with the two above. Each group stands for that many smaller ones, which
  // share its filters evenly and read `merged_channels` each. The weights between them are zeros, through which no NaN
  // or infinity may pass.
  int64_t merged_groups = 1;
  int64_t merged_channels = 0;
};

// x[batch, H, W, channels] with w[taps H, taps W, channels] gives y[batch, H', W', channels], for any channel count.
struct DepthwiseConv {
  DType dtype = DType::F32;
  Dim batch;
  int64_t channels = 0;
  std::array<WindowAxis, 2> window;
  Epilogue epilogue;
};

// A convolution of U8 or I8 values by I8 weights. A matrix product is a pointwise one over an image of one row.
//   sum = offsets[channel] + the sum of x * (w - weight_zero_points[channel]), exactly, in int32, which wraps
// where x is `padding` outside the image. The offsets take in the input's zero point. An I32 output is that sum, and
// has no scales, bias or residual. Otherwise, in float32:
//   v = sum * scales[channel] + bias[channel]
//   v = the nearest real on the grid `rounding`, if there is one
//   v = activation(v + the real that the residual's element stands for)
//   y = v, on the output's grid
// Kernels may multiply by reciprocals and merge constants, so a v within rounding error of a tie may go either way.
struct IntegerProduct {
  // After kInput, kWeights, kBias and kResidual. Offsets are I32, scales F32, and the optional zero points I8.
  enum Operand : std::uint8_t { kOffsets = kProduct, kScales, kWeightZeroPoints, kOutput };

  Conv conv;  // its dtype is the input's, and its epilogue's scale is 1
  bool depthwise =
      false;  // each group has one channel in and out, whatever the alignment; w is [taps H, taps W, groups]
  int32_t padding = 0;
  bool has_weight_zero_points = false;
  Requantisation grids;
};

struct HeadStrides {
  Dim batch, row, head;
};

// y[batch, queries, heads, value_depth] = softmax(scale * q . k + bias) . v, for q[batch, queries, heads, depth],
// k[batch, keys, heads, depth] and v[batch, keys, heads, value_depth]. Those three are dense along their last axis,
// with strides that are multiples of TargetTraits::alignment in bytes. The optional bias[batch, queries, heads, keys]
// is float32, dense along keys, with any other strides; base/attention_rules.h says what low values do. `keys` may be
// 0. Operands: q, k, v, bias, then sinks and lengths unless both are absent, y.
struct Attention {
  enum Operand : std::uint8_t { kQueries, kKeys, kValues, kBias, kSinks, kLengths };

  DType dtype = DType::F32;
  Dim batch, heads, queries, keys;
  int64_t depth = 0;
  int64_t value_depth = 0;
  HeadStrides q, k, v;
  std::optional<HeadStrides> bias;
  float scale = 1;
  ZeroedQueries zeroed = ZeroedQueries::None;  // Masked with a window or lengths
  Dim group = 1;  // that many consecutive heads share one of k and v, which have heads / group
  KeyWindow window;
  Dim first_position;  // of query 0 among the keys, if there are no lengths
  float softcap = 0;   // unless it is 0, each score becomes softcap * tanh(score / softcap) before the bias
  // F32 sinks[heads]: one more score for each query, which takes its share of the softmax but has no value.
  bool has_sinks = false;
  // I32 lengths[batch, 2]: a sample's first position and the number of its keys in use, as SampleKeys takes them.
  bool has_lengths = false;
};

// y = (x - mean) / sqrt(variance + epsilon) * scale[column] + shift[column] along each row; without `centred` the
// mean is taken as 0. Accurate when the mean dwarfs the spread. x and y have the same type, or x is float32.
// Operands: x, optional float32 scale, optional float32 shift, then with `adds` the addend and the optional sum, y.
struct Norm {
  // Each `pixels` rows are an image, over all of which each group of columns is normalised and then activated. It is
  // centred, and only for a target whose patterns make it.
  struct Grouping {
    Dim pixels;
    int64_t groups = 1;
    Activation activation;
  };

  DType input = DType::F32;
  DType output = DType::F32;
  Dim rows, columns;
  float epsilon = 0;
  bool centred = true;
  std::optional<Grouping> grouping;
  // What is normalised is x + addend, rounded to the type of both. Likewise, and never with groups.
  bool adds = false;
};

// Along each row. Operands: x, y.
struct Softmax {
  DType dtype = DType::F32;
  Dim rows, columns;
};

// The int64 positions that put each row in order; ties keep their order, -0 equals 0, and NaN is the greatest value.
// The type is F32, F64, I32 or I64. Operands: keys, order.
struct Sort {
  DType dtype = DType::F32;
  Dim rows, columns;
  bool descending = false;
  std::optional<Dim> keep;  // only that many positions at the start of each row need be written; may exceed `columns`
};

// Running sums along the middle axis of x[outer, length, inner]. The type is F32, F64, I32 or I64. Operands: x, y.
struct CumSum {
  DType dtype = DType::F32;
  Dim outer, length, inner;
};

// The int64 positions of the true elements of a Bool mask, ascending, then their int64 count. The rest of the
// positions buffer is undefined. Operands: mask[size], positions[size], count[1].
struct NonZero {
  Dim size;
};

// y = data[rows, columns], then each updates[i, :] replaces y[indices[i], :] or is combined into it. Indices are
// int64; one outside [0, rows) is skipped. Without `combine` the type is any, and the last duplicate wins; with it
// the type is F32, F64, I32 or I64. Operands: data, indices[updates], updates[updates, columns], y.
// y is tied to data. If they have one address and the stream has a fault, nothing is written.
struct Scatter {
  DType dtype = DType::F32;
  Dim rows, columns, updates;
  std::optional<ReduceOp> combine;
};

// Greedy non-maximum suppression. Each row lists boxes as float32 (low y, low x, high y, high x), best first. A box is
// kept if it is a candidate, fewer than `limit` are kept, and for no kept box is intersection / union > threshold, in
// float32 without fused multiply-adds. A box without area neither suppresses nor is suppressed.
// Operands: boxes[rows, boxes, 4], Bool candidates[rows, boxes], float32 threshold[1], Bool kept[rows, boxes].
struct NonMaxSuppression {
  Dim rows, boxes, limit;
};

// A tensor as a kernel finds it. False if it is absent.
struct Operand {
  DType dtype = DType::F32;
  Shape shape;
  std::vector<Dim> strides;  // 0 along an axis of literal size 1
  bool is_constant = false;  // no launch writes it, so it may be read while earlier launches still run
  bool is_present = true;

  explicit operator bool() const { return is_present; }

  // The distance between rows of the last axis, which the innermost other axis that has a stride shows.
  [[nodiscard]] Dim pitch() const {
    for (size_t rank = strides.size(); rank > 1; --rank) {
      if (strides[rank - 2] != 0) return strides[rank - 2];
    }
    return shape.back();
  }
};

// See plan/composite.h. Operands: `operands`, then `results`.
struct Composite {
  std::shared_ptr<const KernelKind> kind;
  std::vector<Operand> operands, results;
  std::shared_ptr<const Graph> body;
  std::vector<Dim> dims;     // every symbolic size of the body, and so of the kind's attributes
  uint32_t first_fault = 0;  // the code of the first of the kind's faults; the others follow
};

}  // namespace keel::operation

namespace keel {

using Operation =
    std::variant<loop::Program, operation::MatMul, operation::Conv, operation::DepthwiseConv, operation::IntegerProduct,
                 operation::Attention, operation::Norm, operation::Softmax, operation::Sort, operation::CumSum,
                 operation::NonZero, operation::Scatter, operation::NonMaxSuppression, operation::Composite>;

// As plans show them.
std::string to_string(const Operation& operation);
std::string to_string(const operation::Epilogue& epilogue);

}  // namespace keel
