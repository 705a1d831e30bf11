#include "backends/cpu/ops/direct.h"

namespace keel::cpu {

Direct::Direct(const Machine& machine, const Product& product)
    : kernels_(machine.kernels), product_(product), block_(weight_blocking(machine, product.columns, product.depth)) {
  plan_tasks(machine);
  // A smaller input is still in the caches, where fetching it ahead costs more than it saves.
  const int64_t stride = product.input_row_stride * (product.image ? product.image->window[1].stride : 1);
  if (product.batch * product.rows * stride * int64_t{sizeof(float)} > 8 * machine.level2_bytes)
    cold_input_stride_ = stride;
  are_weights_cached_ =
      product.batch * product.columns * product.depth * int64_t{sizeof(float)} <= machine.level2_bytes / 8;
  if (product.image) patches_.emplace(*product.image, block_.depth);
  layout_.add<std::byte>(patches_ ? patches_->scratch_bytes() : 0);
  panels_offset_ = layout_.add<float>(product.packed != nullptr ? 0 : grid_.block_columns * block_.depth);
}

void Direct::operator()(const Call& call) const {
  const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
  call.team.run(grid_.tasks(), threads_, [&](int64_t task, int seat) {
    multiply(call, grid_.task(task), call.scratch<std::byte>(seat * scratch_bytes()));
  });
}

void Direct::plan_tasks(const Machine& machine) {
  int64_t panel = kernels_->panel_columns;
  // Few rows are bound by reading the weights.
  const double cycles = static_cast<double>(product_.batch * std::max<int64_t>(product_.rows, 4)) *
                        static_cast<double>(packed_size(machine, product_.columns, product_.depth + 8)) /
                        static_cast<double>(2 * kernels_->lanes);
  threads_ = machine.threads_for(cycles);
  // One row uses each weight once, so blocks need not fit a cache.
  const int64_t row_columns = kRowVectors * kernels_->lanes;
  if (product_.rows == 1 && product_.packed != nullptr && product_.columns >= threads_ * row_columns) {
    panel = row_columns;
    block_.columns = round_up(block_.columns, panel);
    if (!product_.image) block_.depth = std::max(block_.depth, product_.depth);
  }
  grid_ = {product_.batch, product_.rows, product_.columns,
           even_part(product_.rows, product_.packed != nullptr ? 240 : 480, kStripRows), block_.columns};
  grid_.share(threads_, kStripRows, panel);
}

WeightBlock Direct::weights_for(const Call& call, int64_t matrix, Interval columns, Interval depth,
                                float* scratch) const {
  if (product_.packed == nullptr) {
    kernels_->pack(product_.weights_at(call, matrix, columns.first, depth.first), columns.count, depth.count, scratch);
    return {{scratch, depth.count}};
  }
  const int64_t panel = kernels_->panel_columns;
  const int64_t next =
      depth.end() < product_.depth ? depth.count * panel : (columns.count * product_.depth) - (depth.first * panel);
  return {{product_.panels_at(matrix, columns.first), product_.depth}, depth.first, next};
}

void Direct::multiply(const Call& call, const TaskGrid::Task& task, std::byte* scratch) const {
  const auto [matrix, rows, columns] = task;
  const float* input = call.operand<float>(operation::kInput) + (matrix * product_.input_batch_stride);
  const int64_t stride = product_.output_row_stride;
  const int64_t offset = (matrix * product_.output_batch_stride) + (rows.first * stride) + columns.first;
  const int64_t channel = (matrix * product_.bias_batch_stride) + columns.first;
  const DenseRows dense(input, product_.input_row_stride);
  multiply_block(
      *kernels_,
      {.rows = rows.count,
       .columns = columns.count,
       .depth = product_.depth,
       .depth_block = block_.depth,
       .input_stride = columns.first == 0 ? cold_input_stride_ : 0,
       .output = call.operand<float>(operation::kProduct) + offset,
       .output_stride = stride,
       .finish = finish_of(product_.epilogue, call, channel, offset, stride),
       .are_weights_cached = are_weights_cached_},
      [&](Interval depth) {
        return weights_for(call, matrix, columns, depth, reinterpret_cast<float*>(scratch + panels_offset_));
      },
      [&](int64_t row, Interval depth, Strip& strip) {
        patches_ ? patches_->find(input, rows.first + row, depth, scratch, strip)
                 : dense(rows.first + row, depth, strip);
      });
  meet_late_residual(*kernels_, product_.epilogue, call, offset, stride, rows.count, columns.count);
}

std::unique_ptr<Launch> launch_direct(const Machine& machine, const Product& product) {
  const Direct direct(machine, product);
  return launch_of(product.name(product.image ? "conv" : "gemm"), direct.workspace_bytes(), direct);
}

}  // namespace keel::cpu
