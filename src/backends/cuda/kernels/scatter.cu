// Scatter. Each element of the result has one writer, which meets duplicates in their order, or else is a sum of
// integers. So results repeat exactly.
#include <type_traits>

#include "backends/cuda/kernels/selection.cuh"

namespace keel::cuda {
namespace {

__device__ bool is_row(const ScatterParams& p, int64_t index) { return static_cast<uint64_t>(index) < p.rows; }

__device__ void claim(const ScatterParams& p, uint32_t update) {
  const int64_t row = p.indices[update];
  if (is_row(p, row)) atomicMax(p.claims + row, update + 1);
}

// The fault lies in host memory, so only one thread reads it.
__device__ void note_fault(const ScatterParams& p) { *p.halted = *static_cast<const volatile uint32_t*>(p.fault); }

__device__ void prepare(const ScatterParams& p, uint32_t update) {
  if (update == 0) note_fault(p);
  const int64_t row = p.indices[update];
  if (p.claims != nullptr && is_row(p, row)) p.claims[row] = 0;
}

__device__ void copy_unit(const ScatterParams& p, uint32_t to, const void* source, uint32_t from) {
  const auto copy = [&]<class Unit>(Unit* y) { y[to] = static_cast<const Unit*>(source)[from]; };
  switch (p.unit_bytes) {
    case 1: return copy(static_cast<uint8_t*>(p.y));
    case 2: return copy(static_cast<uint16_t*>(p.y));
    case 4: return copy(static_cast<uint32_t*>(p.y));
    case 8: return copy(static_cast<uint64_t*>(p.y));
    default: return copy(static_cast<uint4*>(p.y));
  }
}

__device__ void replace(const ScatterParams& p, uint32_t unit) {
  const uint32_t claimant = p.claims[unit / p.units];
  copy_unit(p, unit, claimant == 0 ? p.data : p.updates,
            claimant == 0 ? unit : (claimant - 1) * p.units + unit % p.units);
}

__device__ void update_in_place(const ScatterParams& p, uint32_t unit) {
  const uint32_t update = unit / p.units;
  const int64_t row = p.indices[update];
  if (*p.halted == 0 && is_row(p, row) && p.claims[row] == update + 1)
    copy_unit(p, static_cast<uint32_t>(row) * p.units + unit % p.units, p.updates, unit);
}

__device__ void update_few(const ScatterParams& p, uint32_t unit) {
  const uint32_t fault = *static_cast<const volatile uint32_t*>(p.fault);
  const uint32_t update = unit / p.units;
  const int64_t row = p.indices[update];
  bool is_last = is_row(p, row);
  for (uint32_t later = update + 1; later < p.update_count; ++later) is_last &= p.indices[later] != row;
  if (is_last && fault == 0) copy_unit(p, static_cast<uint32_t>(row) * p.units + unit % p.units, p.updates, unit);
}

template <class T>
__device__ T combined(ReduceOp op, T a, T b) {
  using Wrapping =
      typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
  switch (op) {
    case ReduceOp::Sum: return static_cast<Wrapping>(a) + static_cast<Wrapping>(b);
    case ReduceOp::Product: return static_cast<Wrapping>(a) * static_cast<Wrapping>(b);
    case ReduceOp::Min: return a < b || a != a ? a : b;
    default: return a > b || a != a ? a : b;
  }
}

// The thread of a row's first update takes them all.
template <class T>
__device__ void combine(const ScatterParams& p, uint32_t thread) {
  if (p.halted != nullptr && *p.halted != 0) return;
  const uint32_t first = thread / p.units;
  const uint32_t column = thread % p.units;
  const int64_t row = p.indices[p.order[first]];
  if (!is_row(p, row) || (first > 0 && p.indices[p.order[first - 1]] == row)) return;
  T& target = static_cast<T*>(p.y)[row * p.units + column];
  T value = target;
  for (uint32_t next = first; next < p.update_count && p.indices[p.order[next]] == row; ++next) {
    value = combined(p.combine, value, static_cast<const T*>(p.updates)[p.order[next] * p.units + column]);
  }
  target = value;
}

constexpr uint32_t kInfinityBits = 0x7F800000;
// What a sum holds instead if one of its terms is not finite. A NaN counts as both.
constexpr unsigned long long kHasPlusInfinity = 1, kHasMinusInfinity = 2;

// The power of two that turns terms up to this magnitude into integers of `bits` bits.
__device__ int exponent_for(const ScatterSumParams& p, uint32_t largest) {
  return p.bits + 126 - static_cast<int>(largest >> 23);
}

__device__ double power_of_two(int exponent) { return __hiloint2double((exponent + 1023) << 20, 0); }

template <class Visit>
__device__ void visit_term(const ScatterSumParams& p, uint32_t thread, const Visit& visit) {
  const int64_t row = p.indices[thread / p.units];
  const float term = static_cast<const float*>(p.updates)[thread];
  if (is_row(p, row)) visit(static_cast<uint32_t>(row) * p.units + thread % p.units, term);
}

__device__ void clear_sum(const ScatterSumParams& p, uint32_t element) {
  if (element == 0 && p.halted != nullptr) note_fault(p);
  p.largest[element] = 0;
  p.sums[element] = 0;
}

__device__ void scale_sum(const ScatterSumParams& p, uint32_t thread) {
  visit_term(p, thread,
             [&](uint32_t element, float term) { atomicMax(p.largest + element, __float_as_uint(term) << 1 >> 1); });
}

__device__ void add_to_sum(const ScatterSumParams& p, uint32_t thread) {
  visit_term(p, thread, [&](uint32_t element, float term) {
    const uint32_t largest = p.largest[element];
    if (largest < kInfinityBits) {
      atomicAdd(p.sums + element, __double2ll_rn(term * power_of_two(exponent_for(p, largest))));
    } else if (!isfinite(term)) {
      atomicOr(p.sums + element, (term < 0 ? 0 : kHasPlusInfinity) | (term > 0 ? 0 : kHasMinusInfinity));
    }
  });
}

__device__ void finish_sum(const ScatterSumParams& p, uint32_t element) {
  if (p.halted != nullptr && *p.halted != 0) return;
  const uint32_t largest = p.largest[element];
  const unsigned long long sum = p.sums[element];
  float value = static_cast<const float*>(p.data)[element];
  if (largest >= kInfinityBits) {
    if ((sum & kHasPlusInfinity) != 0) value += __uint_as_float(kInfinityBits);
    if ((sum & kHasMinusInfinity) != 0) value -= __uint_as_float(kInfinityBits);
  } else if (sum != 0) {
    value = value + static_cast<long long>(sum) * power_of_two(-exponent_for(p, largest));
  }
  static_cast<float*>(p.y)[element] = value;
}

}  // namespace

KEEL_FLAT_KERNEL(scatter_claim, ScatterParams, claim)
KEEL_FLAT_KERNEL(scatter_prepare, ScatterParams, prepare)
KEEL_FLAT_KERNEL(scatter_update, ScatterParams, update_in_place)
KEEL_FLAT_KERNEL(scatter_few, ScatterParams, update_few)
KEEL_FLAT_KERNEL(scatter_replace, ScatterParams, replace)
KEEL_FLAT_KERNEL(scatter_sum_clear, ScatterSumParams, clear_sum)
KEEL_FLAT_KERNEL(scatter_sum_scale, ScatterSumParams, scale_sum)
KEEL_FLAT_KERNEL(scatter_sum_add, ScatterSumParams, add_to_sum)
KEEL_FLAT_KERNEL(scatter_sum_finish, ScatterSumParams, finish_sum)
#define KEEL_TYPED(name, T) KEEL_FLAT_KERNEL(scatter_combine_##name, ScatterParams, combine<T>)
KEEL_ARITHMETIC_TYPES(KEEL_TYPED)

}  // namespace keel::cuda
