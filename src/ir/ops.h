// The primitives and composites of the IR. An op holds only what its operands' and results' types do not say.
// Axes are never negative.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/attention_rules.h"
#include "base/composite_kind.h"
#include "base/scalar_ops.h"
#include "base/tensor.h"
#include "ir/epilogue.h"
#include "shape/shape.h"

namespace keel {
struct Graph;
struct HostFunction;
}  // namespace keel

namespace keel::op {

// ---- Sources

struct Constant {
  Tensor tensor;
  // Constant folding makes none larger, and folding the same thing twice must give the same value. Larger ones are
  // compared by address, which leaves their pages untouched.
  static constexpr int64_t kMostFoldedElements = 4096;
  [[nodiscard]] bool is_compared_by_content() const { return tensor.size() <= kMostFoldedElements; }
  bool operator==(const Constant& other) const;
};

// A small integer or Bool tensor whose elements are Dims.
struct Sizes {
  std::vector<Dim> elements;
  bool operator==(const Sizes&) const = default;
};

// 0, 1, 2, ... as I64.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// ---- Element-wise

// Each operand is a scalar or has the result's rank; its axes of literal size 1 are broadcast. F32, F16 and BF16
// operands may be mixed, and a half result may keep float32 precision until it is stored.
struct Map {
  MapOp op = MapOp::Add;
  bool operator==(const Map&) const = default;
};

struct Cast {
  bool operator==(const Cast&) const = default;
};

// Turns I64 indices in [-size, size) into positions. Any other index fails the run.
struct CheckIndex {
  Dim size;
  bool operator==(const CheckIndex&) const = default;
};

// ---- Movement

struct Reshape {
  bool keeps_axes = false;  // every axis keeps its size, under another name
  bool operator==(const Reshape&) const = default;
};

// Result axis i is operand axis order[i].
struct Transpose {
  std::vector<int> order;
  bool operator==(const Transpose&) const = default;
};

// Stretches axes of literal size 1. The rank stays.
struct Broadcast {
  bool operator==(const Broadcast&) const = default;
};

// y[i] = x[start + i * step], always within x.
struct Slice {
  int axis = 0;
  Dim start;
  Dim step;
  bool operator==(const Slice&) const = default;
};

// y[i] = x[i - before], or the scalar second operand outside x. Either end may crop instead.
struct Pad {
  int axis = 0;
  Dim before;
  bool operator==(const Pad&) const = default;
};

// y[i, tap] = x[i * stride + tap * dilation], always within x. The taps are a new axis after `axis`.
struct Window {
  int axis = 0;
  int64_t stride = 1;
  int64_t dilation = 1;
  bool operator==(const Window&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

// The axes of the I64 positions take the place of `axis`. A position outside it reads 0.
struct Gather {
  int axis = 0;
  bool in_range = false;  // a promise that no position is outside
  bool operator==(const Gather&) const = default;
};

// ---- Reductions and products

// The axes, which ascend, stay with size 1. A half operand may give an F32 result.
struct Reduce {
  ReduceOp op = ReduceOp::Sum;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

// The operands of a product are the input, the weights, and the optional bias and tensor of its epilogue.

// a[..., m, k] with b[n, k] or b[..., n, k], whose leading axes are a's, gives [..., m, n].
struct MatMul {
  Epilogue epilogue;
  bool operator==(const MatMul&) const = default;
};

struct ConvAxis {
  Dim pad;  // before the first element
  int64_t stride = 1;
  int64_t dilation = 1;
  bool operator==(const ConvAxis&) const = default;
};

// Channels last: x[batch, ..., groups * in] with w[groups * out, taps..., in]. The depthwise form, where in and out
// are 1, has w[taps..., groups].
struct Conv {
  int64_t groups = 1;
  std::vector<ConvAxis> axes;
  bool depthwise = false;
  Epilogue epilogue;
  int64_t merged_groups = 1;  // see plan/operations.h
  int64_t merged_channels = 0;
  bool operator==(const Conv&) const = default;
};

// plan/operations.h defines its I32 sums and its operands. The epilogue is the convolution's. Without spatial axes it
// is the matrix product of x[..., k] and w[n, k].
struct IntegerProduct {
  // Of the operands, after those of every product.
  static constexpr size_t kOffsets = 4, kScales = Epilogue::kScales, kWeightZeroPoints = 6;

  Conv conv;
  int32_t padding = 0;
  bool operator==(const IntegerProduct&) const = default;
};

// ---- Others with kernels of their own; plan/operations.h defines them and gives their operands' shapes

struct Sort {
  bool descending = false;
  Dim keep;  // the rest of each row is undefined
  bool operator==(const Sort&) const = default;
};

struct CumSum {
  bool operator==(const CumSum&) const = default;
};

// The results are the positions and their count.
struct NonZero {
  bool operator==(const NonZero&) const = default;
};

struct Scatter {
  std::optional<ReduceOp> combine;
  bool operator==(const Scatter&) const = default;
};

struct NonMaxSuppression {
  Dim limit;
  bool operator==(const NonMaxSuppression&) const = default;
};

// ---- Common composites, which the passes work on; decompose.h gives their bodies

// Along the last axis.
struct Softmax {
  bool operator==(const Softmax&) const = default;
};

// Along the last axis, with optional F32 scale and shift. With `groups`, x is [batch, ..., channels] instead, each
// group of channels is normalised over a whole image, and the activation follows.
struct Norm {
  float epsilon = 0;
  bool centred = true;
  int64_t groups = 0;
  Activation activation;
  bool operator==(const Norm&) const = default;
};

// q, k and v are [batch, position, head, depth], and so is the result; k and v may have fewer heads. plan/operations.h
// defines it and the optional operands, and attention.h builds it.
struct Attention {
  static constexpr size_t kBias = 3, kSinks = 4, kLengths = 5;

  float scale = 1;
  ZeroedQueries zeroed = ZeroedQueries::None;
  KeyWindow window;
  Dim first_position;
  float softcap = 0;
  bool operator==(const Attention&) const = default;
};

// ---- Any other composite; see ir/composite.h

struct Composite {
  std::shared_ptr<const CompositeKind> kind;
  std::shared_ptr<const Graph> body;  // has an input for each operand, present or not
  // The condition on sizes under which the kind's kernel runs. At other sizes the body's kernels do, so the passes
  // compile the body too.
  Dim applies = 1;
  [[nodiscard]] bool may_run_as_body() const { return applies != 1 || kind->competes_with_body(); }
  bool operator==(const Composite&) const = default;
};

// ---- Effects: never removed, merged or reordered

// Defines symbols from the elements of an I64 operand, clamped to kDimLimit. It has no result.
struct Read {
  std::vector<SymbolId> symbols;
  bool operator==(const Read&) const = default;
};

struct Require {
  Guard guard;
  bool operator==(const Require&) const = default;
};

// The operand's bytes as another type of the same width. Its operand is stored and nothing is computed.
struct Bitcast {
  bool operator==(const Bitcast&) const = default;
};

// Calls a function on the host, which also defines the symbols.
struct Host {
  std::shared_ptr<const HostFunction> function;
  std::vector<SymbolId> symbols;
  bool operator==(const Host&) const = default;
};

// The operands are the inputs of both branches.
struct If {
  Dim condition;
  std::shared_ptr<const Graph> then_branch;
  std::shared_ptr<const Graph> else_branch;
  std::vector<SymbolChoice> sizes;
  bool operator==(const If&) const = default;
};

// The operands are the carried values, then the invariant ones. The body takes the I64 iteration number and then those.
// It gives the carried values, then values that are stacked along a new first axis or joined along their own first.
struct Loop {
  LoopControl control;
  std::shared_ptr<const Graph> body;
  bool operator==(const Loop&) const = default;
};

}  // namespace keel::op

namespace keel {

using Op = std::variant<op::Constant, op::Sizes, op::Iota, op::Map, op::Cast, op::CheckIndex, op::Reshape,
                        op::Transpose, op::Broadcast, op::Slice, op::Pad, op::Window, op::Concat, op::Gather,
                        op::Reduce, op::MatMul, op::Conv, op::IntegerProduct, op::Sort, op::CumSum, op::NonZero,
                        op::Scatter, op::NonMaxSuppression, op::Softmax, op::Norm, op::Attention, op::Composite,
                        op::Read, op::Require, op::Bitcast, op::Host, op::If, op::Loop>;

template <class... Ops>
bool is(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

inline bool has_effect(const Op& op) { return is<op::Read, op::Require, op::Bitcast, op::Host, op::If, op::Loop>(op); }

// Ops whose result is their operand seen through an offset and strides.
inline bool is_view(const Op& op) { return is<op::Reshape, op::Transpose, op::Broadcast, op::Slice, op::Window>(op); }

// Ops that only choose among their operands' elements.
inline bool is_movement(const Op& op) { return is_view(op) || is<op::Pad, op::Concat, op::Gather>(op); }

// Ops that a loop program can compute.
inline bool is_fusable(const Op& op) {
  return is_movement(op) || is<op::Constant, op::Sizes, op::Iota, op::Map, op::Cast, op::CheckIndex, op::Reduce>(op);
}

// Null unless the op is a product.
const op::Epilogue* epilogue_of(const Op& op);
op::Epilogue* epilogue_of(Op& op);

// Null unless the op convolves.
const op::Conv* conv_of(const Op& op);
op::Conv* conv_of(Op& op);

// The places in an Op, const or not, that hold graphs which may run: those of an If or a Loop, and the body of a
// composite whose kernel is not always used.
template <class AnyOp>
auto nested_graphs(AnyOp& op) -> std::vector<decltype(&std::get<op::Loop>(op).body)> {
  if (auto* branch = std::get_if<op::If>(&op)) return {&branch->then_branch, &branch->else_branch};
  if (auto* loop = std::get_if<op::Loop>(&op)) return {&loop->body};
  if (auto* composite = std::get_if<op::Composite>(&op); composite != nullptr && composite->may_run_as_body())
    return {&composite->body};
  return {};
}

// The Dims among the op's own fields, but for those that steer control flow. A composite's are the symbolic ones
// of its body.
std::vector<Dim> dims_of(const Op& op);

}  // namespace keel
