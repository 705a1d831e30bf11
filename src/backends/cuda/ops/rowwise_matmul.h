// A matmul of one 16-bit matrix whose epilogue has steps that differ from row to row.
#pragma once

#include <memory>
#include <optional>

#include "backends/cuda/ops/kernel_loader.h"
#include "backends/cuda/ops/product_problem.h"
#include "ir/epilogue.h"
#include "plan/device.h"

namespace keel::cuda {

// The operands are those of op::Epilogue, then the sums of y's rows or an absent operand, then y.
struct RowwiseMatMul : operation::MatMul {
  static constexpr size_t kSums = op::Epilogue::kAngles + 1, kOperands = kSums + 2;

  std::optional<op::step::RowScales> row_scales;  // from sums of product::kRowSumColumns numbers each
  int64_t rotated_columns = 0;                    // a multiple of product::kRotatedMultiple
  Dim positions;
  int64_t pairs = 0;
  bool sums_rows = false;  // n is then a multiple of product::kRowSumColumns
};

bool has_row_steps(const Machine& machine, DType dtype);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const RowwiseMatMul& matmul);

namespace product {
Problem problem_of(const RowwiseMatMul& matmul, SymbolValues symbols);
}  // namespace product

}  // namespace keel::cuda
