// A product with weights of 2, 4 or 8 bits, which stay as the model has them.
#include "backends/cpu/ops/packed_matmul.h"

#include <cmath>

#include "backends/cpu/kernels/blockwise_table.h"
#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/ops/operations.h"

namespace keel::cpu {
namespace {

constexpr int64_t kGemvColumns = 64;

BlockwiseWeights weights_at(const PackedMatMul& op, const Call& call, Interval columns) {
  const BlockwiseWeights all{.fields = call.operand<uint8_t>(operation::kWeights),
                             .scales = call.operand<float>(PackedMatMul::kScales),
                             .zero_points = call.operand<float>(PackedMatMul::kZeroPoints),
                             .bits = op.bits,
                             .block = op.block,
                             .blocks = ceil_div(op.k, op.block),
                             .rows = op.n,
                             .is_float4 = op.is_float4};
  return all.part(columns.first, columns.count);
}

std::unique_ptr<Launch> launch_few_rows(const Machine& machine, const PackedMatMul& op, int64_t rows) {
  const PackedParts parts(machine, op);
  const Split split(
      machine, ceil_div(op.n, kGemvColumns),
      static_cast<double>(kGemvColumns * op.k * (rows + 2)) / static_cast<double>(2 * machine.kernels->lanes));
  const auto run = [=](const Call& call) {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    auto* arranged = call.scratch<float>(0);
    for (int64_t row = 0; row < rows; ++row)
      parts.arrange(call.operand<float>(operation::kInput) + (row * op.k), arranged + (row * parts.arranged_floats()));
    split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
      const int64_t column = first * kGemvColumns;
      parts.multiply_few(call, arranged, rows, {column, std::min(end * kGemvColumns, op.n) - column});
    });
  };
  return launch_of(formatted("int{} gemv {}x{}x{}", op.bits, rows, op.n, op.k),
                   rows * parts.arranged_floats() * int64_t{sizeof(float)}, run);
}

std::unique_ptr<Launch> launch_many_rows(const Machine& machine, const PackedMatMul& op, int64_t rows) {
  const KernelTable& kernels = *machine.kernels;
  const int threads =
      machine.threads_for(static_cast<double>((rows + 8) * op.n * op.k) / static_cast<double>(2 * kernels.lanes));
  TaskGrid grid{.batch = 1,
                .rows = rows,
                .columns = op.n,
                .block_rows = even_part(rows, 480, kStripRows),
                .block_columns = weight_blocking(machine, op.n, op.k).columns};
  // Each block of rows expands the weights again.
  grid.share(threads, 16 * kStripRows, kernels.panel_columns);
  const PackedParts parts(machine, op);
  const int64_t seat_bytes = parts.scratch_bytes(grid.block_columns);
  return launch_of(formatted("int{} gemm {}x{}x{}", op.bits, rows, op.n, op.k), threads * seat_bytes,
                   [=](const Call& call) {
                     const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
                     call.team.run(grid.tasks(), threads, [&](int64_t index, int seat) {
                       const TaskGrid::Task task = grid.task(index);
                       parts.multiply_many(call, task.rows, task.columns, call.scratch<std::byte>(seat * seat_bytes));
                     });
                   });
}

}  // namespace

PackedParts::PackedParts(const Machine& machine, const PackedMatMul& op)
    : op_(op),
      kernels_(machine.kernels),
      blockwise_(machine.blockwise),
      block_depth_(round_up(weight_blocking(machine, op.n, op.k).depth, 16)),
      fields_(32 / op.bits) {
  for (int64_t field = 0; field < fields_; ++field) {
    const int64_t place = op.is_float4 ? (field / 2 * 8 % 16) + 1 : field * op.bits % 16;
    factors_.push_back(std::ldexp(1.0F, -static_cast<int>(place)));
  }
  const int64_t words = round_up(op.k, op.block) / fields_;
  for (int64_t word = 0; word < round_up(words, kernels_->lanes); ++word) {
    const auto block = static_cast<int32_t>(std::min(word, words - 1) * fields_ / op.block);
    if (word % kernels_->lanes == 0) first_blocks_.push_back(block);
    lane_blocks_.push_back(block - first_blocks_.back());
  }
}

bool PackedParts::are_few(int64_t rows) { return rows <= 3 * kGemvRows; }

void PackedParts::arrange(const float* row, float* to) const {
  const int64_t lanes = kernels_->lanes;
  for (int64_t k = 0, step = 0; step < std::ssize(first_blocks_); ++step, to += (fields_ + 1) * lanes) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      float total = 0;
      for (int64_t field = 0; field < fields_; ++field, ++k) {
        const float element = k < op_.k ? row[k] : 0;
        to[(field * lanes) + lane] = element * factors_[field];
        total += element;
      }
      to[(fields_ * lanes) + lane] = total;
    }
  }
}

void PackedParts::multiply_few(const Call& call, const float* arranged, int64_t rows, Interval columns) const {
  const int64_t stride = arranged_floats();
  // Several rows take turns over weights that stay in the cache.
  const int64_t together = rows <= kGemvRows ? columns.count : kGemvColumns;
  for (int64_t column = columns.first; column < columns.end(); column += together) {
    for (int64_t row = 0; row < rows; row += kGemvRows) {
      const int64_t offset = (row * op_.n) + column;
      blockwise_->gemv(weights_at(op_, call, {column, std::min(together, columns.end() - column)}),
                       {arranged + (row * stride), std::min(kGemvRows, rows - row), stride, first_blocks_.data(),
                        lane_blocks_.data()},
                       finish_of(op_.epilogue, call, column, offset, op_.n),
                       call.operand<float>(PackedMatMul::kOutput) + offset, op_.n);
    }
  }
}

// One more panel holds weights before they are transposed.
int64_t PackedParts::scratch_bytes(int64_t columns) const {
  return (round_up(columns, kernels_->panel_columns) + kernels_->panel_columns) * block_depth_ * int64_t{sizeof(float)};
}

void PackedParts::multiply_many(const Call& call, Interval rows, Interval columns, std::byte* scratch) const {
  const int64_t panel = kernels_->panel_columns;
  auto* transposed = reinterpret_cast<float*>(scratch);
  float* panels = transposed + (panel * block_depth_);
  const int64_t offset = (rows.first * op_.n) + columns.first;
  multiply_block(
      *kernels_,
      {.rows = rows.count,
       .columns = columns.count,
       .depth = op_.k,
       .depth_block = block_depth_,
       .output = call.operand<float>(PackedMatMul::kOutput) + offset,
       .output_stride = op_.n,
       .finish = finish_of(op_.epilogue, call, columns.first, offset, op_.n)},
      [&](Interval depth) {
        const int64_t length = round_up(depth.count, 16);
        for (int64_t column = 0; column < columns.count; column += panel) {
          const int64_t count = std::min(panel, columns.count - column);
          blockwise_->dequantise(weights_at(op_, call, {columns.first + column, count}), depth.first, length,
                                 panels + (column * length), transposed);
        }
        return WeightBlock{{panels, length}};
      },
      DenseRows(call.operand<float>(operation::kInput) + (rows.first * op_.k), op_.k));
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const PackedMatMul& op) {
  return kernel_of([=](SymbolValues symbols) {
    const int64_t rows = op.m.evaluate(symbols);
    return PackedParts::are_few(rows) ? launch_few_rows(machine, op, rows) : launch_many_rows(machine, op, rows);
  });
}

}  // namespace keel::cpu
