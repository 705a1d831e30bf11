// Compiled once for each vector width, as table.cpp is. Each defines the tables of the sets that have that width.
#include "backends/cpu/kernels/blockwise_table.h"

#include "backends/cpu/kernels/simd/blockwise_float.h"
#include "backends/cpu/kernels/simd/blockwise_int8.h"

namespace keel::cpu {
namespace {

namespace simd = HWY_NAMESPACE;

template <template <int64_t> class Dot>
constexpr BlockwiseTable kTable{.dequantise = simd::dequantise,
                                .gemv = simd::blockwise_gemv,
                                .panel_columns = simd::kInt8Columns,
                                .strip_rows = simd::kInt8Rows,
                                .products_per_cycle = (Dot<4>::kSumsInShorts ? 3 : 6) * simd::kLanes,
                                .chunk_of = simd::chunk_of<Dot>,
                                .interleave = simd::interleave,
                                .quantise = simd::quantise_strip,
                                .multiply = simd::multiply_int8<Dot>};

}  // namespace

#if HWY_TARGET == HWY_AVX3
const BlockwiseTable& avx512_blockwise() { return kTable<simd::PairDot>; }
const BlockwiseTable& avx512_vnni_blockwise() { return kTable<simd::QuadDot>; }
#elif HWY_TARGET == HWY_AVX2
const BlockwiseTable& avx2_blockwise() { return kTable<simd::PairDot>; }
const BlockwiseTable& avx_vnni_blockwise() { return kTable<simd::QuadDot>; }
#else
const BlockwiseTable& baseline_blockwise() { return kTable<simd::PairDot>; }
#endif

#if HWY_ARCH_ARM_A64
const BlockwiseTable& neon_dot_blockwise() { return kTable<simd::QuadDot>; }
#endif

}  // namespace keel::cpu
