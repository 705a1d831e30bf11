#include "compiler/planning/describe.h"

#include <algorithm>

#include "base/overloaded.h"
#include "ir/build.h"

namespace keel::compiler {
namespace {

struct Describer {
  Ref y;
  const passes::Fusion& fusion;
  const std::vector<View>& views = fusion.operands.at(y.id());

  [[nodiscard]] const Dim& stride(size_t operand, size_t axis) const { return views[operand].layout.strides[axis]; }
  [[nodiscard]] Dim rows() const { return product(subshape(y.shape(), 0, y.rank() - 1)); }
  [[nodiscard]] bool has_constant_weights() const { return y.graph().values[views[operation::kWeights].base].constant; }

  [[nodiscard]] operation::Epilogue epilogue(const op::Epilogue& given) const {
    return {given.scale, static_cast<bool>(y.input(operation::kBias)), static_cast<bool>(y.input(operation::kResidual)),
            given.activation};
  }

  Operation operator()(const op::MatMul& matmul) const {
    const Dim& k = y.input(0).dim(2);
    // The stride of an axis of size 1 is free, and kernels expect a dense one.
    const auto row_stride = [&](size_t operand) { return y.input(operand).dim(1) == 1 ? k : stride(operand, 1); };
    return operation::MatMul{.dtype = y.dtype(),
                             .batch = y.dim(0),
                             .m = y.dim(1),
                             .n = y.dim(2),
                             .k = k,
                             .a_batch_stride = stride(0, 0),
                             .a_row_stride = row_stride(0),
                             .b_batch_stride = stride(1, 0),
                             .b_row_stride = row_stride(1),
                             .b_k_stride = k == 1 ? 1 : stride(1, 2),
                             .epilogue = epilogue(matmul.epilogue),
                             .constant_weights = has_constant_weights()};
  }

  [[nodiscard]] std::array<operation::WindowAxis, 2> window(const op::Conv& conv, Ref w) const {
    std::array<operation::WindowAxis, 2> axes;
    for (int i = 0; i < 2; ++i) {
      axes.at(i) = {y.input(0).dim(i + 1), y.dim(i + 1),
                    conv.axes[i].pad,      w.dim(conv.depthwise ? i : i + 1).value(),
                    conv.axes[i].stride,   conv.axes[i].dilation};
    }
    return axes;
  }

  [[nodiscard]] operation::Conv convolution(const op::Conv& conv) const {
    const Ref w = y.input(operation::kWeights);
    return {y.input(0).dtype(),
            y.dim(0),
            conv.groups,
            conv.depthwise ? 1 : w.dim(3).value(),
            y.dim(3).value() / conv.groups,
            window(conv, w),
            epilogue(conv.epilogue),
            has_constant_weights()};
  }

  Operation operator()(const op::Conv& conv) const {
    operation::Conv op = convolution(conv);
    op.merged_groups = conv.merged_groups;
    op.merged_channels = conv.merged_channels;
    if (const auto join = fusion.joins.find(y.id()); join != fusion.joins.end())
      op.joined_channels = Ref(y.graph(), join->second.concat).dim(-1).value();
    if (const auto repeats = fusion.residual_repeats.find(y.id()); repeats != fusion.residual_repeats.end())
      op.residual_repeats = repeats->second;
    if (!conv.depthwise) return op;
    return operation::DepthwiseConv{op.dtype, op.batch, op.groups, op.window, op.epilogue};
  }

  Operation operator()(const op::ImageConv& image) const {
    operation::Conv conv = convolution(image.conv);
    conv.dtype = y.dtype();
    conv.in_channels = y.input(0).dim(3).value();
    return operation::ImageConv{conv,
                                y.input(0).dtype(),
                                {stride(0, 0), stride(0, 1), stride(0, 2), stride(0, 3)},
                                image.factors,
                                image.offsets};
  }

  Operation operator()(const op::ExpandedDepthwise& pair) const {
    using Pair = operation::ExpandedDepthwise;
    const op::Conv& conv = pair.depthwise;
    const operation::Epilogue last{conv.epilogue.scale, static_cast<bool>(y.input(Pair::kDepthwiseBias)), false,
                                   conv.epilogue.activation};
    return Pair{y.input(0).dim(3).value(),
                epilogue(pair.expansion),
                {y.dtype(), y.dim(0), conv.groups, window(conv, y.input(Pair::kDepthwiseWeights)), last}};
  }

  Operation operator()(const op::IntegerProduct& product) const {
    return operation::IntegerProduct{convolution(product.conv), product.conv.depthwise, product.padding,
                                     static_cast<bool>(y.input(op::IntegerProduct::kWeightZeroPoints)), product.grids};
  }

  Operation operator()(const op::NarrowMatMul& matmul) const {
    return operation::NarrowMatMul{.m = rows(),
                                   .n = y.dim(-1).value(),
                                   .k = y.input(0).dim(-1).value(),
                                   .bits = matmul.bits,
                                   .block = y.input(1).dim(2).value() * 8 / matmul.bits,
                                   .epilogue = epilogue(matmul.epilogue)};
  }

  Operation operator()(const op::Attention& attention) const {
    const auto strides = [&](size_t operand) {
      return operation::HeadStrides{stride(operand, 0), stride(operand, 1), stride(operand, 2)};
    };
    return operation::Attention{.dtype = y.dtype(),
                                .batch = y.dim(0),
                                .heads = y.dim(2),
                                .queries = y.dim(1),
                                .keys = y.input(1).dim(1),
                                .depth = y.input(0).dim(3).value(),
                                .value_depth = y.dim(3).value(),
                                .q = strides(0),
                                .k = strides(1),
                                .v = strides(2),
                                .bias = y.input(3) ? std::optional(strides(3)) : std::nullopt,
                                .scale = attention.scale,
                                .zeroed = attention.zeroed};
  }

  Operation operator()(const op::Norm& norm) const {
    operation::Norm described{y.input(0).dtype(), y.dtype(), rows(), y.dim(-1), norm.epsilon, norm.centred};
    if (norm.groups > 0)
      described.grouping = {product(subshape(y.shape(), 1, y.rank() - 1)), norm.groups, norm.activation};
    described.adds = views.size() > y.node()->inputs.size();
    return described;
  }
  Operation operator()(const op::Softmax& /*softmax*/) const {
    return operation::Softmax{y.dtype(), rows(), y.dim(-1)};
  }
  Operation operator()(const op::Sort& sort) const {
    return operation::Sort{y.input(0).dtype(), rows(), y.dim(-1), sort.descending, sort.keep};
  }
  Operation operator()(const op::CumSum& /*sum*/) const {
    return operation::CumSum{y.dtype(), y.dim(0), y.dim(1), y.dim(2)};
  }
  Operation operator()(const op::NonZero& /*compact*/) const { return operation::NonZero{y.dim(0)}; }
  Operation operator()(const op::Scatter& scatter) const {
    return operation::Scatter{without_coding(y.dtype()), y.dim(0), y.dim(1), y.input(1).dim(0), scatter.combine};
  }
  Operation operator()(const op::NonMaxSuppression& suppress) const {
    return operation::NonMaxSuppression{y.dim(0), y.dim(1), suppress.limit};
  }
  Operation operator()(const auto& /*other*/) const {
    fail(ErrorCode::Internal, "internal error: this op has no kernel");
  }
};

Dim window_products(const std::array<operation::WindowAxis, 2>& window) {
  return window[0].output * window[1].output * window[0].taps * window[1].taps;
}

Dim flops_of(const operation::Conv& op) {
  return 2 * op.batch * window_products(op.window) * op.groups * op.in_channels * op.out_channels;
}

Dim flops_of(const operation::DepthwiseConv& op) { return 2 * op.batch * window_products(op.window) * op.channels; }

Dim program_flops(const loop::Program& program) {
  const int64_t each = std::ranges::count_if(program.code, [](const loop::Instruction& instruction) {
    return is_float(instruction.type) && (std::holds_alternative<loop::Apply>(instruction.op) ||
                                          std::holds_alternative<loop::Reduce>(instruction.op));
  });
  return product(program.extents) * product(program.reduced_extents) * each;
}

}  // namespace

Operation describe(Ref result, const passes::Fusion& fusion) {
  return std::visit(Describer{result, fusion}, result.node()->op);
}

Dim count_flops(const Operation& operation) {
  using namespace operation;
  return std::visit(Overloaded{
                        [](const loop::Program& program) { return program_flops(program); },
                        [](const MatMul& op) { return 2 * op.batch * op.m * op.n * op.k; },
                        [](const Conv& op) { return flops_of(op); },
                        [](const ImageConv& op) { return flops_of(op.conv); },
                        [](const DepthwiseConv& op) { return flops_of(op); },
                        [](const ExpandedDepthwise& op) {
                          const DepthwiseConv& last = op.depthwise;
                          return flops_of(last) + 2 * last.batch * last.window[0].input * last.window[1].input *
                                                      last.channels * op.in_channels;
                        },
                        [](const IntegerProduct& op) { return flops_of(op.conv); },
                        [](const NarrowMatMul& op) { return 2 * op.m * op.n * op.k; },
                        [](const Attention& op) {
                          return 2 * op.batch * op.heads * op.queries * op.keys * (op.depth + op.value_depth);
                        },
                        [](const Norm& op) { return (op.adds ? 8 : 7) * op.rows * op.columns; },
                        [](const Softmax& op) { return 5 * op.rows * op.columns; },
                        [](const auto&) { return Dim(0); },
                    },
                    operation);
}

}  // namespace keel::compiler
