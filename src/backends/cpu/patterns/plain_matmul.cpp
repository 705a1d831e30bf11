// Matmuls in float64, which the converters of scikit-learn's models write, and in integers of 32 or 64 bits. As regions
// they are ten times slower.
#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/passes/integer_products.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

// From [batch, columns, depth] to [batch, depth, columns], a cache line of columns at a time.
template <class Bits>
void transpose_weights(const TaskGrid& grid, int64_t depth, int threads, const Call& call) {
  constexpr int64_t kLine = 64 / sizeof(Bits);
  const int64_t lines = ceil_div(grid.columns, kLine);
  call.team.run(grid.batch * lines, threads, [&](int64_t item, int /*seat*/) {
    const Interval part = part_of(grid.columns, kLine, item % lines);
    const int64_t matrix = item / lines * depth * grid.columns;
    const Bits* from = call.operand<Bits>(1) + matrix;
    Bits* to = call.scratch<Bits>(0) + matrix;
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t n = part.first; n < part.end(); ++n) to[(k * grid.columns) + n] = from[(n * depth) + k];
    }
  });
}

// Operands: a[batch, m, k], b[batch, k, n] and the result. If it `transposes`, b is [batch, n, k].
class PlainMatMulKind final : public CpuKind {
 public:
  PlainMatMulKind(DType dtype, bool transposes) : dtype_(dtype), transposes_(transposes) {}

  [[nodiscard]] std::string name() const override { return formatted("matmul_{}", dtype_); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([machine, dtype = dtype_, transposes = transposes_, shape = op.results[0].shape,
                      k = op.operands[0].shape[2]](SymbolValues symbols) {
      constexpr int64_t kStrip = 6;
      constexpr int64_t kPanelBytes = 128;
      const int64_t width = size_of(dtype);
      const int64_t panel = kPanelBytes / width;
      const std::vector<int64_t> sizes = keel::evaluate(shape, symbols);
      const int64_t depth = k.evaluate(symbols);
      TaskGrid grid{sizes[0], sizes[1], sizes[2], even_part(sizes[1], 16 * kStrip, kStrip),
                    even_part(sizes[2], 16 * panel, panel)};
      const int threads = machine.threads_for(static_cast<double>(checked_product(sizes)) * static_cast<double>(depth) /
                                              static_cast<double>(machine.kernels->lanes));
      grid.share(threads, kStrip, panel);
      const int64_t bytes = transposes ? grid.batch * grid.columns * depth * width : 0;
      return launch_of(formatted("{} gemm {}x{}", dtype, shape_text(sizes), depth), bytes, [=](const Call& call) {
        if (transposes)
          (width == 4 ? transpose_weights<uint32_t> : transpose_weights<uint64_t>)(grid, depth, threads, call);
        const std::byte* b = transposes ? call.workspace : call.operand<std::byte>(1);
        call.team.run(grid.tasks(), threads, [&](int64_t index, int /*seat*/) {
          const auto [matrix, rows, columns] = grid.task(index);
          const int64_t row = (matrix * grid.rows) + rows.first;
          machine.kernels->multiply_plain(
              {.dtype = dtype,
               .a = call.operand<std::byte>(0) + (row * depth * width),
               .b = b + (((matrix * depth * grid.columns) + columns.first) * width),
               .y = call.operand<std::byte>(2) + (((row * grid.columns) + columns.first) * width),
               .rows = rows.count,
               .columns = columns.count,
               .depth = depth,
               .stride = grid.columns});
        });
      });
    });
  }

 private:
  DType dtype_;
  bool transposes_;
};

}  // namespace

Graph take_plain_matmuls(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    const auto* matmul = old.as<op::MatMul>();
    if (matmul == nullptr || (old.dtype() != DType::F64 && !(is_integer(old.dtype()) && size_of(old.dtype()) >= 4)))
      return Value();
    const Values operands = rewriter.inputs(old);
    const Value a = operands[operation::kInput];
    const Value b = operands[operation::kWeights];
    // Integers that are known to be small are quicker on the float32 kernels, to which the legaliser gives them.
    if (passes::product_in_float32(a, b)) return Value();
    const Dim batch = product(subshape(b.shape(), 0, b.rank() - 2));
    const Dim rows = product(subshape(a.shape(), b.rank() - 2, a.rank() - 1));
    // A region sums along the rows, which suits a product with a vector better. So few rows also do not repay
    // transposing b in each run.
    constexpr int64_t kFewRows = 16;
    Ref stored = b;
    while (stored.node() != nullptr && is<op::Reshape, op::Broadcast>(stored.node()->op)) stored = stored.input(0);
    const bool transposes = !b.is_constant() && stored.as<op::Transpose>() == nullptr;
    const int64_t few_columns = b.is_constant() || transposes ? 2 : 1;
    const Dim suits = min(is_less(few_columns, old.dim(-1)), transposes ? is_less(kFewRows, rows) : 1);
    if (suits == 0) return Value();
    const Value matrices = reshape(b, {batch, b.dim(-2), b.dim(-1)});
    const auto body = [&](const Values& x) { return Values{dot(x[0], transposes ? x[1] : transposed(x[1]))}; };
    const Value sums = add_composite(
        std::make_shared<PlainMatMulKind>(old.dtype(), transposes),
        {reshape(a, {batch, rows, a.dim(-1)}), transposes ? matrices : transposed(matrices)}, body, suits)[0];
    return apply_epilogue(matmul->epilogue, reshape(sums, old.shape()), operands);
  });
}

}  // namespace keel::cpu
