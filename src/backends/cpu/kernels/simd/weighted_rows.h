// Weighted sums of rows, with the rows' elements along the vectors.
#pragma once

#include "backends/cpu/kernels/simd/vector.h"
#include "backends/cpu/kernels/table.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

inline HWY_FLATTEN void sum_weighted_rows(std::span<const WeightedRow> rows, int64_t columns, float* y) {
  for_each_vector(columns, [=](int64_t i, auto access) {
    Vector sum = splat(0);
    for (const WeightedRow& row : rows) sum = hn::MulAdd(access.read(row.elements + i), splat(row.weight), sum);
    access.write(sum, y + i);
  });
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
