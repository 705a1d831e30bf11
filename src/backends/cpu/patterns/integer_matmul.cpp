// Matmuls of two 8-bit activations on the int8 kernels. Regions do in each run what the compiler does once for
// constant weights, and the matrices of a batch are the groups of a pointwise convolution.
#include "backends/cpu/ops/operations.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/passes/quantised_forms.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

using operation::IntegerProduct;

// The operands are IntegerProduct's, with x[m, batch, k] and w[batch, n, k]. The result is y[m, batch, n], in I32.
class IntegerMatMulKind final : public CpuKind {
 public:
  IntegerMatMulKind(DType dtype, bool has_zero_points) : dtype_(dtype), has_zero_points_(has_zero_points) {}

  [[nodiscard]] std::string name() const override { return "matmul_int8"; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    const Shape& shape = op.results[0].shape;
    const IntegerProduct form{
        .conv = {.dtype = dtype_, .batch = 1, .window = {{{.input = 1, .output = 1}, {shape[0], shape[0]}}}},
        .has_weight_zero_points = has_zero_points_,
        .grids = {.output = {DType::I32}}};
    return kernel_of([machine, form, weights = op.operands[operation::kWeights].shape](SymbolValues symbols) {
      IntegerProduct sized = form;
      sized.conv.groups = weights[0].evaluate(symbols);
      sized.conv.out_channels = weights[1].evaluate(symbols);
      sized.conv.in_channels = weights[2].evaluate(symbols);
      return cpu::make_kernel(machine, sized, nullptr)->bind(symbols);
    });
  }

 private:
  DType dtype_;
  bool has_zero_points_;
};

Values integer_matmul_body(const Values& given) {
  Value w = cast(given[operation::kWeights], DType::I32);
  if (const Value zero_points = given[IntegerProduct::kWeightZeroPoints])
    w = w - reshape(cast(zero_points, DType::I32), with_dim(w.shape(), 2, 1));
  const Value sums = move_axis(dot(move_axis(cast(given[operation::kInput], DType::I32), 1, 0), w), 0, 1);
  return {sums + reshape(given[IntegerProduct::kOffsets], subshape(w.shape(), 0, 2))};
}

Value as_integer_matmul(passes::Rewriter& rewriter, Ref old) {
  const auto* matmul = old.as<op::MatMul>();
  if (matmul == nullptr || old.dtype() != DType::I32) return {};
  const Values operands = rewriter.inputs(old);
  const std::optional<passes::Affine> x = passes::as_affine(operands[operation::kInput]);
  const std::optional<passes::Affine> w = passes::as_affine(operands[operation::kWeights]);
  if (!x || !w || (x->zero_point && x->zero_point.rank() > 0) || !passes::zero_point_fits(*w)) return {};
  const int rank = w->elements.rank();
  if (w->zero_point && w->zero_point.rank() > 0 && rank > 2) return {};

  const Shape sizes{product(subshape(w->elements.shape(), 0, rank - 2)), old.dim(-1), w->elements.dim(-1)};
  const Shape channels = with_dim(sizes, 2, 1);
  const Dim rows = product(subshape(old.shape(), rank - 2, old.rank() - 1));
  const Value zero = rewriter.builder().scalar(DType::I32, 0);
  const double shift = w->elements.dtype() == DType::U8 ? 128 : 0;
  const Value wide = cast(reshape(w->elements, sizes), DType::I32);
  const Value zero_points = broadcast(w->zero_point ? along_axis(flat(w->zero_point), 1, 3) : zero, channels);
  const bool has_zero_points = (w->zero_point ? w->zero_point.scalar() : 0) != shift;
  const Value offsets =
      x->zero_point ? reduce(ReduceOp::Sum, zero_points - wide, {2}) * x->zero_point : broadcast(zero, channels);
  const Value sums = add_composite(
      std::make_shared<IntegerMatMulKind>(x->elements.dtype(), has_zero_points),
      {move_axis(reshape(x->elements, {sizes[0], rows, sizes[2]}), 0, 1),
       cast(wide - shift, DType::I8),
       {},
       {},
       flat(offsets),
       {},
       has_zero_points ? flat(cast(zero_points - shift, DType::I8)) : Value()},
      [](const Values& given) { return integer_matmul_body(given); }, is_less(0, sizes[2]))[0];
  return apply_epilogue(matmul->epilogue, reshape(move_axis(sums, 1, 0), old.shape()), operands);
}

}  // namespace

Graph take_integer_matmuls(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_integer_matmul(rewriter, old); });
}

}  // namespace keel::cpu
