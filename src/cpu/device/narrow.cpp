// A product with weights of 2, 4 or 8 bits, which stay as the model has them. Few rows are multiplied as the weights
// are read. For more, each thread expands one block of weights at a time into panels for the float32 kernel.
#include "cpu/device/gemm.h"
#include "cpu/device/operations.h"
#include "cpu/kernels/integer_table.h"

namespace keel::cpu {
namespace {

using operation::NarrowMatMul;

NarrowWeights weights_at(const NarrowMatMul& op, const Call& call, Interval columns) {
  const int64_t blocks = ceil_div(op.k, op.block);
  const int64_t first = columns.first * blocks;
  return {.fields = call.operand<uint8_t>(operation::kWeights) + (first * op.block * op.bits / 8),
          .scales = call.operand<float>(NarrowMatMul::kScales) + first,
          .zero_points = advanced(call.operand<float>(NarrowMatMul::kZeroPoints), first),
          .bits = op.bits,
          .block = op.block,
          .blocks = blocks,
          .rows = columns.count};
}

std::unique_ptr<Launch> launch_few_rows(const Machine& machine, const NarrowMatMul& op, int64_t rows) {
  constexpr int64_t kColumns = 32;
  const int64_t depth = round_up(op.k, op.block);
  const Split split(
      machine, ceil_div(op.n, kColumns),
      static_cast<double>(kColumns * depth * (rows + 3)) / static_cast<double>(2 * machine.kernels->lanes));
  const auto run = [=, &kernels = *machine.integers](const Call& call) {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    auto* input = call.scratch<float>(0);
    for (int64_t row = 0; row < rows; ++row) {
      float* end = std::copy_n(call.operand<float>(operation::kInput) + (row * op.k), op.k, input + (row * depth));
      std::fill_n(end, depth - op.k, 0.0F);
    }
    split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
      for (int64_t item = first; item < end; ++item) {
        const Interval columns = part_of(op.n, kColumns, item);
        for (int64_t row = 0; row < rows; row += kNarrowInputRows) {
          const int64_t offset = (row * op.n) + columns.first;
          kernels.narrow_multiply(weights_at(op, call, columns), input + (row * depth),
                                  std::min(kNarrowInputRows, rows - row),
                                  finish_of(op.epilogue, call, columns.first, offset, op.n),
                                  call.operand<float>(NarrowMatMul::kOutput) + offset, op.n);
        }
      }
    });
  };
  return launch_of(formatted("int{} gemv {}x{}x{}", op.bits, rows, op.n, op.k), rows * depth * int64_t{sizeof(float)},
                   run);
}

std::unique_ptr<Launch> launch_many_rows(const Machine& machine, const NarrowMatMul& op, int64_t rows) {
  const KernelTable& kernels = *machine.kernels;
  const int64_t panel = kernels.panel_columns;
  const WeightBlocking blocking = weight_blocking(machine, op.n, op.k);
  const int64_t block_depth = round_up(blocking.depth, 16);
  const int threads =
      machine.threads_for(static_cast<double>((rows + 8) * op.n * op.k) / static_cast<double>(2 * kernels.lanes));
  TaskGrid grid{.batch = 1,
                .rows = rows,
                .columns = op.n,
                .block_rows = even_part(rows, 480, kStripRows),
                .block_columns = blocking.columns};
  // Each block of rows expands the weights again.
  grid.share(threads, 16 * kStripRows, panel);
  ScratchLayout layout;
  layout.add<float>(grid.block_columns * block_depth);
  const int64_t transposed_offset = layout.add<float>(panel * block_depth);
  const auto run_task = [=, &kernels, &integers = *machine.integers](const Call& call, const TaskGrid::Task& task,
                                                                     int seat) {
    auto* panels = call.scratch<float>(seat * layout.bytes());
    auto* transposed = call.scratch<float>((seat * layout.bytes()) + transposed_offset);
    const Interval columns = task.columns;
    const int64_t offset = (task.rows.first * op.n) + columns.first;
    const float* input = call.operand<float>(operation::kInput) + (task.rows.first * op.k);
    multiply_block(
        kernels,
        {.rows = task.rows.count,
         .columns = columns.count,
         .depth = op.k,
         .depth_block = block_depth,
         .output = call.operand<float>(NarrowMatMul::kOutput) + offset,
         .output_stride = op.n,
         .finish = finish_of(op.epilogue, call, columns.first, offset, op.n)},
        [&](Interval depth) {
          const int64_t length = round_up(depth.count, 16);
          for (int64_t column = 0; column < columns.count; column += panel) {
            const int64_t count = std::min(panel, columns.count - column);
            integers.expand(weights_at(op, call, {columns.first + column, count}), depth.first, length,
                            panels + (column * length), transposed);
          }
          return WeightBlock{{panels, length}};
        },
        DenseRows(input, op.k));
  };
  return launch_of(
      formatted("int{} gemm {}x{}x{}", op.bits, rows, op.n, op.k), threads * layout.bytes(), [=](const Call& call) {
        const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
        call.team.run(grid.tasks(), threads, [&](int64_t task, int seat) { run_task(call, grid.task(task), seat); });
      });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const NarrowMatMul& op) {
  return kernel_of([=](SymbolValues symbols) {
    const int64_t rows = op.m.evaluate(symbols);
    return rows <= 3 * kNarrowInputRows ? launch_few_rows(machine, op, rows) : launch_many_rows(machine, op, rows);
  });
}

}  // namespace keel::cpu
