// Matmuls in float64, which the converters of scikit-learn's models write. As regions they are ten times slower.
#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/patterns/patterns.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

// Operands: a[batch, m, k], b[batch, k, n] and the result.
class DoubleMatMulKind final : public CpuKind {
 public:
  [[nodiscard]] std::string name() const override { return "matmul_float64"; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([machine, shape = op.results[0].shape, k = op.operands[0].shape[2]](SymbolValues symbols) {
      constexpr int64_t kStrip = 6;
      constexpr int64_t kPanel = 16;
      const std::vector<int64_t> sizes = keel::evaluate(shape, symbols);
      const int64_t depth = k.evaluate(symbols);
      TaskGrid grid{sizes[0], sizes[1], sizes[2], even_part(sizes[1], 16 * kStrip, kStrip),
                    even_part(sizes[2], 16 * kPanel, kPanel)};
      const int threads = machine.threads_for(static_cast<double>(checked_product(sizes)) * static_cast<double>(depth) /
                                              static_cast<double>(machine.kernels->lanes));
      grid.share(threads, kStrip, kPanel);
      return launch_of(formatted("float64 gemm {}x{}", shape_text(sizes), depth), 0, [=](const Call& call) {
        call.team.run(grid.tasks(), threads, [&](int64_t index, int /*seat*/) {
          const auto [matrix, rows, columns] = grid.task(index);
          const int64_t row = (matrix * grid.rows) + rows.first;
          machine.kernels->multiply_doubles(
              {.a = call.operand<double>(0) + (row * depth),
               .b = call.operand<double>(1) + (matrix * depth * grid.columns) + columns.first,
               .y = call.operand<double>(2) + (row * grid.columns) + columns.first,
               .rows = rows.count,
               .columns = columns.count,
               .depth = depth,
               .stride = grid.columns});
        });
      });
    });
  }
};

}  // namespace

Graph take_double_matmuls(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    // A region sums along the rows, which suits a product with a vector better.
    constexpr int64_t kFewColumns = 2;
    const auto* matmul = old.as<op::MatMul>();
    if (matmul == nullptr || old.dtype() != DType::F64 || provably_at_most(old.dim(-1), kFewColumns)) return Value();
    const Values operands = rewriter.inputs(old);
    const Value a = operands[operation::kInput];
    const Value b = operands[operation::kWeights];
    const Dim batch = product(subshape(b.shape(), 0, b.rank() - 2));
    const Dim rows = product(subshape(a.shape(), b.rank() - 2, a.rank() - 1));
    const Value sums =
        add_composite(std::make_shared<DoubleMatMulKind>(),
                      {reshape(a, {batch, rows, a.dim(-1)}), transposed(reshape(b, {batch, b.dim(-2), b.dim(-1)}))},
                      [](const Values& x) { return Values{dot(x[0], transposed(x[1]))}; })[0];
    return apply_epilogue(matmul->epilogue, reshape(sums, old.shape()), operands);
  });
}

}  // namespace keel::cpu
