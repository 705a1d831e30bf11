// Attention with its sizes fixed, as all its kernels take it.
#pragma once

#include <span>

#include "backends/cuda/kernels/attention/params.h"
#include "plan/operations.h"

namespace keel::cuda::attention {

// `params` lacks the addresses and the tiles.
struct Problem {
  DType dtype = DType::F16;
  int64_t batch = 0;
  Params params;

  [[nodiscard]] int64_t kv_heads() const { return params.heads.value / params.group.value; }
};

Problem problem_of(const operation::Attention& attention, SymbolValues symbols);

// Sets the addresses from the operands of operation::Attention.
void point_at(Params& params, std::span<void* const> operands);

}  // namespace keel::cuda::attention
