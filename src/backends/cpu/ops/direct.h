// A product computed term by term. A task is a block of rows by a block of columns, over the whole summed axis.
#pragma once

#include "backends/cpu/ops/product.h"

namespace keel::cpu {

class Direct {
 public:
  Direct(const Machine& machine, const Product& product);

  [[nodiscard]] int64_t scratch_bytes() const { return layout_.bytes(); }  // of one thread
  [[nodiscard]] int64_t workspace_bytes() const { return threads_ * scratch_bytes(); }

  void operator()(const Call& call) const;
  // Another kernel may pass any rows, and the columns of one panel.
  void multiply(const Call& call, const TaskGrid::Task& task, std::byte* scratch) const;

 private:
  void plan_tasks(const Machine& machine);
  WeightBlock weights_for(const Call& call, int64_t matrix, Interval columns, Interval depth, float* scratch) const;

  const KernelTable* kernels_;
  Product product_;
  WeightBlocking block_;
  TaskGrid grid_;
  int64_t cold_input_stride_ = 0;
  bool are_weights_cached_ = false;
  int threads_ = 1;
  std::optional<Patches> patches_;
  ScratchLayout layout_;
  int64_t panels_offset_ = 0;
};

}  // namespace keel::cpu
