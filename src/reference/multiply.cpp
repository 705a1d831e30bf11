// The reference GEMM. Each sum is taken in plain order, but several run side by side and on every core, so that whole
// models can be verified.
#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/thread_pool.h"
#include "os/cpu.h"
#include "reference/primitives.h"

namespace keel::reference {
namespace {

constexpr int64_t kSide = 4;
constexpr int64_t kRowsPerTask = 32;

// The rows of b in groups of kSide, each group as [k, kSide], with zeros past the last row.
std::vector<double> interleaved(const double* b, int64_t n, int64_t k) {
  std::vector<double> groups(round_up(n, kSide) * k);
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t j = 0; j < k; ++j) groups[(row / kSide * kSide * k) + (j * kSide) + (row % kSide)] = b[(row * k) + j];
  }
  return groups;
}

using Tile = std::array<std::array<double, kSide>, kSide>;

// Past `rows`, the last row is repeated.
Tile tile_of(const double* a, int64_t rows, const double* group, int64_t k) {
  std::array<const double*, kSide> starts{};
  for (int64_t row = 0; row < kSide; ++row) starts[row] = a + (std::min(row, rows - 1) * k);
  Tile sums{};
  for (int64_t j = 0; j < k; ++j) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < kSide; ++row) {
#pragma GCC unroll 4
      for (int64_t column = 0; column < kSide; ++column)
        sums[row][column] += starts[row][j] * group[(j * kSide) + column];
    }
  }
  return sums;
}

}  // namespace

void multiply(const double* a, const double* b, int64_t m, int64_t n, int64_t k, double* sums) {
  const std::vector<double> groups = interleaved(b, n, k);
  const auto work = [&](int64_t task, int /*seat*/) {
    for (int64_t column = 0; column < n; column += kSide) {
      for (int64_t row = task * kRowsPerTask; row < std::min(m, (task + 1) * kRowsPerTask); row += kSide) {
        const Tile tile = tile_of(a + (row * k), m - row, groups.data() + (column * k), k);
        for (int64_t i = 0; i < std::min(kSide, m - row); ++i)
          std::copy_n(tile[i].begin(), std::min(kSide, n - column), sums + ((row + i) * n) + column);
      }
    }
  };
  const int64_t tasks = round_up(m, kRowsPerTask) / kRowsPerTask;
  // More than the builder ever folds, so that loading a usual model starts no threads here.
  constexpr int64_t kWorthThreads = int64_t{1} << 22;
  if (m * n * k < kWorthThreads) {
    for (int64_t task = 0; task < tasks; ++task) work(task, 0);
    return;
  }
  static const int cores = os::usable_cores();
  ThreadTeam(cores).run(tasks, cores, work);
}

}  // namespace keel::reference
