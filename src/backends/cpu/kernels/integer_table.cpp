// Compiled once for each vector width, as table.cpp is. Each defines the tables of the sets that have that width.
#include "backends/cpu/kernels/integer_table.h"

#include "backends/cpu/kernels/simd/integer_winograd.h"
#include "backends/cpu/kernels/simd/requantise.h"
#if HWY_TARGET <= HWY_AVX2
#include "backends/cpu/kernels/simd/integer_pairs.h"
#endif
#if HWY_TARGET == HWY_AVX3
#include "backends/cpu/kernels/simd/amx.h"
#endif
#if HWY_ARCH_ARM_A64
#include "backends/cpu/kernels/simd/neon_dot.h"
#endif

namespace keel::cpu {
namespace {

namespace simd = HWY_NAMESPACE;

constexpr IntegerTable kWidening{.panel_columns = simd::kPanelColumns,
                                 .strip_rows = kStripRows,
                                 .depth_multiple = 4,
                                 .products_per_cycle = 3 * simd::kLanes,
                                 .reads_in_place = true,
                                 .splits_input = true,
                                 .pack = simd::pack_integers,
                                 .gather = simd::gather,
                                 .multiply = simd::multiply_widened,
                                 .widen = simd::widen_pixels,
                                 .centre = simd::centre,
                                 .finish = simd::finish_integers,
                                 .transform_bytes = simd::transform_byte_tile,
                                 .multiply_shorts = simd::multiply_integers<simd::ShortPairs>,
                                 .transform_sums = simd::transform_sum_tiles};

#if HWY_TARGET <= HWY_AVX2
constexpr IntegerTable kPairs = [] {
  IntegerTable table = kWidening;
  table.products_per_cycle = 4 * simd::kLanes;
  table.mark_weights = simd::mark_weights;
  table.multiply = simd::multiply_in_pairs;
  return table;
}();

constexpr IntegerTable kVnni = [] {
  IntegerTable table = kWidening;
  table.products_per_cycle = 8 * simd::kLanes;
  table.splits_input = false;
  table.multiply_shorts = nullptr;
  table.multiply = simd::multiply_integers<simd::Vnni>;
  return table;
}();
#endif

}  // namespace

#if HWY_TARGET == HWY_AVX3
const IntegerTable& avx512_integers() { return kPairs; }
const IntegerTable& avx512_vnni_integers() { return kVnni; }

const IntegerTable& amx_integers() {
  static constexpr IntegerTable kAmx = [] {
    IntegerTable table = kVnni;
    table.strip_rows = 2 * simd::amx::kTileRows;
    table.depth_multiple = simd::amx::kTileBytes;
    table.products_per_cycle = 400;
    table.reads_in_place = false;
    table.multiply = simd::amx::multiply;
    return table;
  }();
  return kAmx;
}
#elif HWY_TARGET == HWY_AVX2
const IntegerTable& avx2_integers() { return kPairs; }
const IntegerTable& avx_vnni_integers() { return kVnni; }
#else
const IntegerTable& baseline_integers() { return kWidening; }
#endif

#if HWY_ARCH_ARM_A64
const IntegerTable& neon_dot_integers() {
  static constexpr IntegerTable kDots = [] {
    IntegerTable table = kWidening;
    table.products_per_cycle = 8 * simd::kLanes;
    table.splits_input = false;
    table.multiply_shorts = nullptr;
    table.pack = simd::dot::pack;
    table.multiply = simd::dot::multiply;
    return table;
  }();
  return kDots;
}
#endif

}  // namespace keel::cpu
