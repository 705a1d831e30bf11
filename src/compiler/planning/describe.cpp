#include "compiler/planning/describe.h"

#include <algorithm>

#include "base/overloaded.h"
#include "compiler/passes/kernel_epilogue.h"
#include "ir/build.h"
#include "plan/composite.h"

namespace keel::compiler {
namespace {

passes::KernelEpilogue kernel_form(const op::Epilogue& epilogue) {
  const std::optional<passes::KernelEpilogue> form = passes::match_kernel_epilogue(epilogue);
  if (!form) fail(ErrorCode::Internal, "internal error: no kernel runs the epilogue{}", to_string(epilogue));
  return *form;
}

// The width of the tensor of whose last axis y is a run, or 0.
int64_t joined_width(const operation::Operand& y) {
  const Dim pitch = y.pitch();
  return pitch.is_constant() && pitch != y.shape.back() ? pitch.value() : 0;
}

struct Describer {
  Operands in;
  Operands results;
  const operation::Operand& y = results[0];

  [[nodiscard]] Dim rows() const { return product(std::span(y.shape).first(y.shape.size() - 1)); }

  Operation operator()(const op::MatMul& matmul) const {
    const operation::Operand& a = in[operation::kInput];
    const operation::Operand& b = in[operation::kWeights];
    const Dim& k = a.shape[2];
    // The stride of an axis of size 1 is free, and kernels expect a dense one.
    const auto row_stride = [&](const operation::Operand& x) { return x.shape[1] == 1 ? k : x.strides[1]; };
    return operation::MatMul{.dtype = y.dtype,
                             .batch = y.shape[0],
                             .m = y.shape[1],
                             .n = y.shape[2],
                             .k = k,
                             .a_batch_stride = a.strides[0],
                             .a_row_stride = row_stride(a),
                             .b_batch_stride = b.strides[0],
                             .b_row_stride = row_stride(b),
                             .b_k_stride = k == 1 ? 1 : b.strides[2],
                             .epilogue = describe(matmul.epilogue),
                             .constant_weights = b.is_constant,
                             .joined_columns = joined_width(y)};
  }

  Operation operator()(const op::Conv& conv) const {
    operation::Conv op = describe(conv, in, y);
    if (!conv.depthwise) return op;
    return operation::DepthwiseConv{op.dtype, op.batch, op.groups, op.window, op.epilogue};
  }

  Operation operator()(const op::IntegerProduct& product) const {
    Requantisation grids = kernel_form(product.conv.epilogue).grids;
    grids.output.dtype = y.dtype;
    return operation::IntegerProduct{describe(product.conv, in, y), product.conv.depthwise, product.padding,
                                     in[op::IntegerProduct::kWeightZeroPoints].is_present, grids};
  }

  Operation operator()(const op::Attention& attention) const {
    const auto strides = [&](size_t operand) {
      return operation::HeadStrides{in[operand].strides[0], in[operand].strides[1], in[operand].strides[2]};
    };
    return operation::Attention{.dtype = y.dtype,
                                .batch = y.shape[0],
                                .heads = y.shape[2],
                                .queries = y.shape[1],
                                .keys = in[1].shape[1],
                                .depth = in[0].shape[3].value(),
                                .value_depth = y.shape[3].value(),
                                .q = strides(0),
                                .k = strides(1),
                                .v = strides(2),
                                .bias = in[3] ? std::optional(strides(3)) : std::nullopt,
                                .scale = attention.scale,
                                .zeroed = attention.zeroed,
                                .group = in[1].shape[2] == y.shape[2] ? 1 : floor_div(y.shape[2], in[1].shape[2]),
                                .window = attention.window,
                                .first_position = attention.first_position,
                                .softcap = attention.softcap,
                                .has_sinks = in[op::Attention::kSinks].is_present,
                                .has_lengths = in[op::Attention::kLengths].is_present};
  }

  Operation operator()(const op::Norm& norm) const {
    operation::Norm described{in[0].dtype, y.dtype, rows(), y.shape.back(), norm.epsilon, norm.centred};
    if (norm.groups > 0)
      described.grouping = {product(std::span(y.shape).subspan(1, y.shape.size() - 2)), norm.groups, norm.activation};
    return described;
  }
  Operation operator()(const op::Softmax& /*softmax*/) const {
    return operation::Softmax{y.dtype, rows(), y.shape.back()};
  }
  Operation operator()(const op::Sort& sort) const {
    return operation::Sort{in[0].dtype, rows(), y.shape.back(), sort.descending, sort.keep};
  }
  Operation operator()(const op::CumSum& /*sum*/) const {
    return operation::CumSum{y.dtype, y.shape[0], y.shape[1], y.shape[2]};
  }
  Operation operator()(const op::NonZero& /*op*/) const { return operation::NonZero{y.shape[0]}; }
  Operation operator()(const op::Scatter& scatter) const {
    return operation::Scatter{without_coding(y.dtype), y.shape[0], y.shape[1], in[1].shape[0], scatter.combine};
  }
  Operation operator()(const op::NonMaxSuppression& op) const {
    return operation::NonMaxSuppression{y.shape[0], y.shape[1], op.limit};
  }
  Operation operator()(const op::Composite& composite) const {
    const auto kind = std::dynamic_pointer_cast<const KernelKind>(composite.kind);
    ensure(kind != nullptr, "a composite has no kernel");
    return operation::Composite{
        kind, {in.begin(), in.end()}, {results.begin(), results.end()}, composite.body, dims_of(Op(composite))};
  }
  Operation operator()(const auto& /*other*/) const {
    fail(ErrorCode::Internal, "internal error: this op has no kernel");
  }
};

// For each element.
constexpr int64_t kNormFlops = 7;
constexpr int64_t kSoftmaxFlops = 5;

// Element-wise work is left out, since much of it in a body only spells what the kernel gets for nothing.
Dim body_flops(const Graph& body) {
  Dim flops;
  for (const Node& node : body.nodes) {
    if (node.outputs.empty()) continue;
    const Ref y(body, node.outputs[0]);
    flops = flops +
            std::visit(Overloaded{
                           [&](const op::MatMul&) { return 2 * y.size() * y.input(0).dim(-1); },
                           [&](const op::Conv&) { return 2 * y.size() * floor_div(y.input(1).size(), y.dim(-1)); },
                           [&](const op::Attention&) { return 2 * (y.input(0).size() + y.size()) * y.input(1).dim(1); },
                           [&](const op::Norm&) { return kNormFlops * y.size(); },
                           [&](const op::Softmax&) { return kSoftmaxFlops * y.size(); },
                           [](const op::Composite& composite) { return body_flops(*composite.body); },
                           [](const op::Loop& loop) { return loop.control.most_trips * body_flops(*loop.body); },
                           [](const auto&) { return Dim(0); },
                       },
                       node.op);
  }
  return flops;
}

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

Operation describe(const Op& op, Operands operands, Operands results) {
  return std::visit(Describer{operands, results}, op);
}

operation::Epilogue describe(const op::Epilogue& epilogue) { return kernel_form(epilogue).epilogue; }

operation::Conv describe(const op::Conv& conv, Operands operands, const operation::Operand& y) {
  const operation::Operand& x = operands[operation::kInput];
  const operation::Operand& w = operands[operation::kWeights];
  const auto window = [&](int i) {
    return operation::WindowAxis{x.shape[i + 1],      y.shape[i + 1],
                                 conv.axes[i].pad,    w.shape[conv.depthwise ? i : i + 1].value(),
                                 conv.axes[i].stride, conv.axes[i].dilation};
  };
  return {.dtype = x.dtype,
          .batch = y.shape[0],
          .groups = conv.groups,
          .in_channels = conv.depthwise ? 1 : w.shape[3].value(),
          .out_channels = y.shape[3].value() / conv.groups,
          .window = {window(0), window(1)},
          .epilogue = describe(conv.epilogue),
          .constant_weights = w.is_constant,
          .joined_channels = joined_width(y),
          .merged_groups = conv.merged_groups,
          .merged_channels = conv.merged_channels};
}

Dim count_flops(const Operation& operation) {
  using namespace operation;
  return std::visit(Overloaded{
                        [](const loop::Program& program) { return program_flops(program); },
                        [](const MatMul& op) { return 2 * op.batch * op.m * op.n * op.k; },
                        [](const Conv& op) { return flops_of(op); },
                        [](const DepthwiseConv& op) { return flops_of(op); },
                        [](const IntegerProduct& op) { return flops_of(op.conv); },
                        [](const Composite& op) { return body_flops(*op.body); },
                        [](const Attention& op) {
                          return 2 * op.batch * op.heads * op.queries * op.keys * (op.depth + op.value_depth);
                        },
                        [](const Norm& op) { return kNormFlops * op.rows * op.columns; },
                        [](const Softmax& op) { return kSoftmaxFlops * op.rows * op.columns; },
                        [](const auto&) { return Dim(0); },
                    },
                    operation);
}

}  // namespace keel::compiler
