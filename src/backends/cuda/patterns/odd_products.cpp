// Products that suit the GEMM kernels badly: they lack the type, or their tiles would be nearly empty.
#include <algorithm>

#include "backends/cuda/kernels/plain_matmul.h"
#include "backends/cuda/ops/plain_matmul.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/passes/integer_products.h"
#include "ir/composite.h"
#include "ir/decompose.h"

namespace keel::cuda {
namespace {

class PlainMatMulKind final : public GpuKind {
 public:
  [[nodiscard]] std::string name() const override { return "plain_matmul"; }
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    const Shape& y = op.results[0].shape;
    return cuda::make_kernel(loader, PlainMatMul{op.results[0].dtype, y[0], y[1], y[2], op.operands[0].shape[2]});
  }
};

// Of a MatMul, as its kernel sees it.
struct GemmSizes {
  explicit GemmSizes(Ref matmul)
      : batch(keel::product(subshape(matmul.input(1).shape(), 0, matmul.input(1).rank() - 2))),
        m(keel::product(subshape(matmul.shape(), matmul.input(1).rank() - 2, matmul.rank() - 1))),
        n(matmul.dim(-1)),
        k(matmul.input(0).dim(-1)) {}

  Dim batch, m, n, k;
};

Value as_plain_matmul(passes::Rewriter& rewriter, Ref old, const GemmSizes& sizes) {
  const DType dtype = old.dtype();
  const Values operands = rewriter.inputs(old);
  const auto has_type = [&](Value x) { return x.dtype() == dtype; };
  if ((dtype != DType::F64 && dtype != DType::I32 && dtype != DType::I64) || !has_type(operands[0]) ||
      !has_type(operands[1]) || !old.as<op::MatMul>()->epilogue.steps.empty() ||
      std::min(sizes.m.range().high, sizes.n.range().high) < kPlainTile / 2 ||
      passes::product_in_float32(operands[0], operands[1]))
    return {};
  const Values matrices{reshape(operands[0], {sizes.batch, sizes.m, sizes.k}),
                        reshape(operands[1], {sizes.batch, sizes.n, sizes.k})};
  const auto body = [](const Values& x) { return Values{dot(x[0], x[1])}; };
  return reshape(add_composite(std::make_shared<PlainMatMulKind>(), matrices, body)[0], old.shape());
}

// A generated reduction reads a matrix once for a single vector, and gives each output of a tiny product a thread.
bool is_better_reduced(const GemmSizes& sizes) {
  constexpr int64_t kTinySide = 8;
  return sizes.n == 1 || (sizes.batch != 1 && std::max(sizes.m.range().high, sizes.n.range().high) <= kTinySide);
}

// A 1x1 convolution to one channel is such a product too, and its reduction reads the image in any layout.
Value as_weighted_sum(passes::Rewriter& rewriter, Ref old) {
  const op::Conv& conv = *old.as<op::Conv>();
  const Ref x = old.input(operation::kInput);
  const int last = old.rank() - 1;
  if (register_type(old.dtype()) != DType::F32 || old.input(operation::kWeights).size() != x.dim(last) ||
      old.shape() != with_dim(x.shape(), last, 1) ||
      !std::ranges::all_of(conv.axes, [](const op::ConvAxis& axis) { return axis == op::ConvAxis{}; }))
    return {};
  const Values operands = rewriter.inputs(old);
  const Value products = widened(operands[operation::kInput]) * widened(operands[operation::kWeights]);
  return cast(apply_epilogue(conv.epilogue, reduce(ReduceOp::Sum, products, {last}), operands), old.dtype());
}

// For each tap, what it contributes from each pixel: [taps, filters, batch, height, width].
Value products_by_tap(Value x, Value w) {
  const Dim taps = w.dim(1) * w.dim(2);
  const Value rows = reshape(move_axis(w, 0, 2), {1, taps * w.dim(0), w.dim(3)});
  const Dim pixels = x.dim(0) * x.dim(1) * x.dim(2);
  const Value y = x.builder().add(op::MatMul{}, {rows, reshape(x, {1, pixels, x.dim(3)}), {}, {}},
                                  {x.dtype(), {1, rows.dim(1), pixels}});
  return reshape(y, {taps, w.dim(0), x.dim(0), x.dim(1), x.dim(2)});
}

bool has_few_filters(Ref conv) {
  constexpr int64_t kMostTaps = 25;
  constexpr int64_t kMostFilters = 4;
  constexpr int64_t kLeastPixels = 4096;
  const Ref w = conv.input(operation::kWeights);
  const auto is_dense = [](const op::ConvAxis& axis) { return axis.stride == 1; };
  if (!w.is_constant() || !std::ranges::all_of(conv.as<op::Conv>()->axes, is_dense)) return false;
  const int64_t taps = (w.dim(1) * w.dim(2)).value();
  const int64_t filters = w.dim(0).value();
  // The products are written and read again, which must cost less than reading the image.
  return taps > 1 && taps <= kMostTaps && filters <= kMostFilters && 2 * taps * filters <= w.dim(3).value() &&
         (conv.dim(0) * conv.dim(1) * conv.dim(2)).range().high >= kLeastPixels;
}

}  // namespace

Graph route_odd_products(const Graph& graph, const PatternContext& /*context*/) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    if (is_plain_conv(old)) return as_weighted_sum(rewriter, old);
    if (old.as<op::MatMul>() == nullptr) return Value();
    const GemmSizes sizes(old);
    if (register_type(old.dtype()) != DType::F32) return as_plain_matmul(rewriter, old, sizes);
    if (!is_better_reduced(sizes)) return Value();
    return cast(decompose(old.node()->op, rewriter.inputs(old), old.type()), old.dtype());
  });
}

Graph multiply_before_shifting(const Graph& graph, const PatternContext& /*context*/) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    if (!is_plain_conv(old) || !has_few_filters(old)) return Value();
    const op::Conv& conv = *old.as<op::Conv>();
    const Values operands = rewriter.inputs(old);
    const Value products = products_by_tap(operands[operation::kInput], operands[operation::kWeights]);
    const int64_t across = operands[operation::kWeights].dim(2).value();
    Value sum;
    for (int64_t tap = 0; tap < products.dim(0).value(); ++tap) {
      Value term = slice(products, 0, tap, 1);
      term = pad_zeros(term, 3, conv.axes[0].pad - (tap / across * conv.axes[0].dilation), old.dim(1));
      term = pad_zeros(term, 4, conv.axes[1].pad - (tap % across * conv.axes[1].dilation), old.dim(2));
      sum = plus_optional(widened(term), sum);
    }
    sum = move_axis(reshape(sum, subshape(sum.shape(), 1, 5)), 0, 3);
    return cast(apply_epilogue(conv.epilogue, sum, operands), old.dtype());
  });
}

}  // namespace keel::cuda
