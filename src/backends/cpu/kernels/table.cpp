// Compiled once for each instruction set: HWY_BASELINE_TARGETS names the set, and KEEL_KERNELS the function to define.
#include "backends/cpu/kernels/table.h"

#include "backends/cpu/kernels/simd/columns.h"
#include "backends/cpu/kernels/simd/depthwise.h"
#include "backends/cpu/kernels/simd/maps.h"
#include "backends/cpu/kernels/simd/multiply.h"
#include "backends/cpu/kernels/simd/multiply_plain.h"
#include "backends/cpu/kernels/simd/planar_depthwise.h"
#include "backends/cpu/kernels/simd/pool.h"
#include "backends/cpu/kernels/simd/weighted_rows.h"
#include "backends/cpu/kernels/simd/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {
namespace {

HWY_FLATTEN double probe_arithmetic(int64_t rounds) {
  volatile float opaque = 0.5F;  // keeps the compiler from merging or dropping the chains
  const Vector half = splat(opaque);
  Sums<kStripRows, 2> sums;
  for_each_sum<kStripRows, 2>([&](int64_t r, int64_t v) { sums[r][v] = splat(opaque); });
  for (int64_t round = 0; round < rounds; ++round) {
    for_each_sum<kStripRows, 2>([&](int64_t r, int64_t v) { sums[r][v] = hn::MulAdd(sums[r][v], half, half); });
  }
  for_each_sum<kStripRows, 2>([&](int64_t r, int64_t v) { opaque = hn::GetLane(sums[r][v]); });
  return static_cast<double>(rounds * kStripRows * 2 * kLanes * 2);
}

constexpr KernelTable kTable{.lanes = kLanes,
                             .panel_columns = kPanelColumns,
                             .pack = pack,
                             .multiply = multiply,
                             .multiply_plain = multiply_plain,
                             .depthwise = depthwise,
                             .filter_plane = filter_plane,
                             .sum_weighted_rows = sum_weighted_rows,
                             .pool = pool,
                             .winograd_input = winograd_input,
                             .winograd_multiply = winograd_multiply,
                             .winograd_output = winograd_output,
                             .norm = norm,
                             .column_moments = column_moments,
                             .scale_columns = scale_columns,
                             .bias_scores = bias_scores,
                             .softmax = softmax,
                             .log_softmax = log_softmax,
                             .transpose = transpose,
                             .map = map_function,
                             .fold = fold_function,
                             .fold_extremes = fold_extremes,
                             .quantise_unsigned = quantise_tile<uint8_t>,
                             .quantise_signed = quantise_tile<int8_t>,
                             .probe_arithmetic = probe_arithmetic,
                             .sum = sum,
                             .greatest_magnitude = greatest_magnitude};

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

const keel::cpu::KernelTable& keel::cpu::KEEL_KERNELS() { return HWY_NAMESPACE::kTable; }
