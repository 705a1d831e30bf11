// What the kernels of operation::IntegerProduct share.
#pragma once

#include "backends/cpu/kernels/integer_table.h"
#include "backends/cpu/ops/operations.h"

namespace keel::cpu {

// An IntegerProduct with its sizes known.
struct IntegerProblem {
  IntegerProblem(const operation::IntegerProduct& op, SymbolValues symbols);

  // The input from `channel` on.
  [[nodiscard]] ByteImages images_at(const Call& call, int64_t channel) const;
  // The epilogue of some channels, which `aim` then points at some of their rows.
  [[nodiscard]] IntegerFinish finish_of(const Call& call, Interval columns, int32_t* sums, int64_t sums_stride) const;
  void aim(IntegerFinish& finish, const Call& call, Interval rows, int64_t column) const;

  ByteImages images;  // without addresses
  int64_t input_bytes = 0;
  int64_t pixels = 0, channels = 0;  // of the output
  operation::Epilogue epilogue;
  Requantisation grids;
  bool has_zero_points = false;
};

// The GEMM of an IntegerProduct at some sizes, which other kernels may run too.
struct IntegerWork {
  std::string name;
  int64_t workspace_bytes = 0;
  std::function<void(const Call&)> run;
};

// The result packs the weights once, and shares each run between at most that many threads.
using IntegerBinder = std::function<IntegerWork(SymbolValues symbols, int threads)>;
IntegerBinder make_integer_gemm(const Machine& machine, const operation::IntegerProduct& op, const int8_t* weights);

std::unique_ptr<Kernel> make_depthwise_kernel(const Machine& machine, const operation::IntegerProduct& op,
                                              const int8_t* weights);
// Null unless the product is a 3x3 convolution that this makes faster.
std::unique_ptr<Kernel> make_winograd_kernel(const Machine& machine, const operation::IntegerProduct& op,
                                             const int8_t* weights);

}  // namespace keel::cpu
