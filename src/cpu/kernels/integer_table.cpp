// Compiled once for each vector width, as table.cpp is. Each defines the tables of the sets that have that width.
#include "cpu/kernels/integer_table.h"

#include "cpu/kernels/simd/integer_depthwise.h"
#include "cpu/kernels/simd/narrow.h"
#include "cpu/kernels/simd/requantise.h"
#if HWY_TARGET == HWY_AVX3
#include "cpu/kernels/simd/amx.h"
#endif

namespace keel::cpu {
namespace {

namespace simd = HWY_NAMESPACE;

template <class Method>
constexpr IntegerTable table_of() {
  constexpr bool kWidens = std::is_same_v<Method, simd::Widening>;
  return {.panel_columns = simd::kPanelColumns,
          .strip_rows = kStripRows,
          .depth_multiple = 4,
          .products_per_cycle = (kWidens ? 3 : 8) * simd::kLanes,
          .reads_in_place = !kWidens,
          .pack = simd::pack_integers,
          .gather = simd::gather<kWidens>,
          .multiply = simd::multiply_integers<Method>,
          .depthwise = simd::integer_depthwise,
          .centre = simd::centre,
          .finish = simd::finish_integers,
          .expand = simd::expand,
          .narrow_multiply = simd::narrow_multiply};
}

template <class Method>
constexpr IntegerTable kTable = table_of<Method>();

}  // namespace

#if HWY_TARGET == HWY_AVX3
const IntegerTable& avx512_integers() { return kTable<simd::Widening>; }
const IntegerTable& avx512_vnni_integers() { return kTable<simd::Vnni>; }

const IntegerTable& amx_integers() {
  static constexpr IntegerTable kAmx = [] {
    IntegerTable table = kTable<simd::Vnni>;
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
const IntegerTable& avx2_integers() { return kTable<simd::Widening>; }
const IntegerTable& avx_vnni_integers() { return kTable<simd::Vnni>; }
#else
const IntegerTable& baseline_integers() { return kTable<simd::Widening>; }
#endif

}  // namespace keel::cpu
