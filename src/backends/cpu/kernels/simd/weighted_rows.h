// Weighted sums of rows, with the rows' elements along the vectors.
#pragma once

#include "backends/cpu/kernels/simd/vector.h"
#include "backends/cpu/kernels/table.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

inline HWY_FLATTEN void sum_weighted_rows(std::span<const WeightedRow> rows, int64_t columns, float* y) {
  int64_t done = 0;
  // Four sums at once hide the latency of each.
  for (; done + (4 * kLanes) <= columns; done += 4 * kLanes) {
    Vector a = splat(0);
    Vector b = a;
    Vector c = a;
    Vector d = a;
    for (const WeightedRow& row : rows) {
      const float* x = row.elements + done;
      const Vector weight = splat(row.weight);
      a = hn::MulAdd(load(x), weight, a);
      b = hn::MulAdd(load(x + kLanes), weight, b);
      c = hn::MulAdd(load(x + (2 * kLanes)), weight, c);
      d = hn::MulAdd(load(x + (3 * kLanes)), weight, d);
    }
    store(a, y + done);
    store(b, y + done + kLanes);
    store(c, y + done + (2 * kLanes));
    store(d, y + done + (3 * kLanes));
  }
  for_each_vector(columns - done, [=](int64_t i, auto access) {
    Vector sum = splat(0);
    for (const WeightedRow& row : rows) sum = hn::MulAdd(access.read(row.elements + done + i), splat(row.weight), sum);
    access.write(sum, y + done + i);
  });
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
