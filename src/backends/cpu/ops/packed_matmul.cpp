// A product with weights of 2, 4 or 8 bits, which stay as the model has them. Few rows are multiplied as the weights
// are read. For more, each thread expands one block of weights at a time into panels for the float32 kernel.
#include "backends/cpu/ops/packed_matmul.h"

#include <cmath>
#include <vector>

#include "backends/cpu/kernels/blockwise_table.h"
#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/ops/operations.h"

namespace keel::cpu {
namespace {

BlockwiseWeights weights_at(const PackedMatMul& op, const Call& call, Interval columns) {
  const BlockwiseWeights all{.fields = call.operand<uint8_t>(operation::kWeights),
                             .scales = call.operand<float>(PackedMatMul::kScales),
                             .zero_points = call.operand<float>(PackedMatMul::kZeroPoints),
                             .bits = op.bits,
                             .block = op.block,
                             .blocks = ceil_div(op.k, op.block),
                             .rows = op.n};
  return all.part(columns.first, columns.count);
}

// Makes a GemvInput.
class InputArranger {
 public:
  InputArranger(const PackedMatMul& op, int64_t lanes)
      : depth_(op.k), lanes_(lanes), fields_(32 / op.bits), words_(round_up(op.k, op.block) / fields_) {
    for (int64_t field = 0; field < fields_; ++field)
      factors_.push_back(std::ldexp(1.0F, -static_cast<int>(field * op.bits % 16)));
    for (int64_t word = 0; word < round_up(words_, lanes); ++word) {
      const auto block = static_cast<int32_t>(std::min(word, words_ - 1) * fields_ / op.block);
      if (word % lanes == 0) first_blocks_.push_back(block);
      lane_blocks_.push_back(block - first_blocks_.back());
    }
  }

  [[nodiscard]] int64_t stride() const { return std::ssize(lane_blocks_) * (fields_ + 1); }

  void arrange(const float* row, float* to) const {
    for (int64_t k = 0, step = 0; step < std::ssize(first_blocks_); ++step, to += (fields_ + 1) * lanes_) {
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        float total = 0;
        for (int64_t field = 0; field < fields_; ++field, ++k) {
          const float element = k < depth_ ? row[k] : 0;
          to[(field * lanes_) + lane] = element * factors_[field];
          total += element;
        }
        to[(fields_ * lanes_) + lane] = total;
      }
    }
  }

  [[nodiscard]] GemvInput input(const float* arranged, Interval rows) const {
    return {arranged + (rows.first * stride()), rows.count, stride(), first_blocks_.data(), lane_blocks_.data()};
  }

 private:
  int64_t depth_, lanes_;
  int64_t fields_;  // in a word
  int64_t words_;   // in a row of weights
  std::vector<float> factors_;
  std::vector<int32_t> first_blocks_, lane_blocks_;
};

std::unique_ptr<Launch> launch_few_rows(const Machine& machine, const PackedMatMul& op, int64_t rows) {
  constexpr int64_t kColumns = 64;
  const InputArranger arranger(op, machine.kernels->lanes);
  const Split split(
      machine, ceil_div(op.n, kColumns),
      static_cast<double>(kColumns * op.k * (rows + 2)) / static_cast<double>(2 * machine.kernels->lanes));
  const auto run = [=, &kernels = *machine.blockwise](const Call& call) {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    auto* arranged = call.scratch<float>(0);
    for (int64_t row = 0; row < rows; ++row)
      arranger.arrange(call.operand<float>(operation::kInput) + (row * op.k), arranged + (row * arranger.stride()));
    split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
      const Interval columns{first * kColumns, std::min(end * kColumns, op.n) - (first * kColumns)};
      // Several rows take turns over weights that stay in the cache.
      const int64_t together = rows <= kGemvRows ? columns.count : kColumns;
      for (int64_t column = columns.first; column < columns.end(); column += together) {
        for (int64_t row = 0; row < rows; row += kGemvRows) {
          const int64_t offset = (row * op.n) + column;
          kernels.gemv(weights_at(op, call, {column, std::min(together, columns.end() - column)}),
                       arranger.input(arranged, {row, std::min(kGemvRows, rows - row)}),
                       finish_of(op.epilogue, call, column, offset, op.n),
                       call.operand<float>(PackedMatMul::kOutput) + offset, op.n);
        }
      }
    });
  };
  return launch_of(formatted("int{} gemv {}x{}x{}", op.bits, rows, op.n, op.k),
                   rows * arranger.stride() * int64_t{sizeof(float)}, run);
}

std::unique_ptr<Launch> launch_many_rows(const Machine& machine, const PackedMatMul& op, int64_t rows) {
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
  const auto run_task = [=, &kernels, &blockwise = *machine.blockwise](const Call& call, const TaskGrid::Task& task,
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
         .output = call.operand<float>(PackedMatMul::kOutput) + offset,
         .output_stride = op.n,
         .finish = finish_of(op.epilogue, call, columns.first, offset, op.n)},
        [&](Interval depth) {
          const int64_t length = round_up(depth.count, 16);
          for (int64_t column = 0; column < columns.count; column += panel) {
            const int64_t count = std::min(panel, columns.count - column);
            blockwise.dequantise(weights_at(op, call, {columns.first + column, count}), depth.first, length,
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

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const PackedMatMul& op) {
  return kernel_of([=](SymbolValues symbols) {
    const int64_t rows = op.m.evaluate(symbols);
    return rows <= 3 * kGemvRows ? launch_few_rows(machine, op, rows) : launch_many_rows(machine, op, rows);
  });
}

}  // namespace keel::cpu
