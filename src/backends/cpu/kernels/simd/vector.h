// The vector type of the instruction set that this translation unit is compiled for, and partial loads and stores.
//
// The unit is compiled with baseline flags, and only the code between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE
// gets the wider instructions. That code lives in a namespace named after the set, so the linker can never pick a
// wide copy of a function that baseline code shares. Include other headers before HWY_BEFORE_NAMESPACE.
#pragma once

#include <hwy/highway.h>

#include <cstdint>

// For a function that calls transform_row(). GCC interleaves chains only if it schedules before it allocates
// registers, and doing that everywhere would make the products spill.
#if HWY_COMPILER_GCC_ACTUAL
#define KEEL_INTERLEAVED HWY_NOINLINE HWY_FLATTEN __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define KEEL_INTERLEAVED HWY_NOINLINE HWY_FLATTEN
#endif

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, kFloats, to); }

// Without masked moves these are long, so they are kept out of line; they run once a row.
constexpr bool kHasMasks = HWY_TARGET <= HWY_AVX3;
#if HWY_TARGET <= HWY_AVX3
#define KEEL_PARTIAL HWY_INLINE
#else
#define KEEL_PARTIAL inline HWY_NOINLINE
#endif
KEEL_PARTIAL Vector load_partial(const float* from, int64_t count) { return hn::LoadN(kFloats, from, count); }
KEEL_PARTIAL void store_partial(Vector value, float* to, int64_t count) { hn::StoreN(value, kFloats, to, count); }

// The two kinds of access to a row: kLanes elements, or the few at its end. The other lanes load as 0.
struct Whole {
  [[nodiscard]] static HWY_INLINE Vector read(const float* from) { return load(from); }
  static HWY_INLINE void write(Vector value, float* to) { store(value, to); }
  [[nodiscard]] static HWY_INLINE Vector or_else(Vector value, Vector /*filler*/) { return value; }
};

struct Partial {
  int64_t count;

  [[nodiscard]] HWY_INLINE Vector read(const float* from) const { return load_partial(from, count); }
  HWY_INLINE void write(Vector value, float* to) const { store_partial(value, to, count); }
  // `filler` in the lanes past the end.
  [[nodiscard]] HWY_INLINE Vector or_else(Vector value, Vector filler) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), value, filler);
  }
};

// Calls `body(position, access)` for each vector of a row of `count` elements.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole{});
  if (i < count) body(i, Partial{count - i});
}

// y = function(x) along a row; x may be y. Four vectors go through at once, because the long functions are chains of
// dependent steps, which the compiler can then interleave.
template <class Function>
HWY_INLINE void transform_row(const float* x, float* y, int64_t count, const Function& function) {
  int64_t i = 0;
  for (; i + (4 * kLanes) <= count; i += 4 * kLanes) {
    const Vector a = function(load(x + i));
    const Vector b = function(load(x + i + kLanes));
    const Vector c = function(load(x + i + (2 * kLanes)));
    const Vector d = function(load(x + i + (3 * kLanes)));
    store(a, y + i);
    store(b, y + i + kLanes);
    store(c, y + i + (2 * kLanes));
    store(d, y + i + (3 * kLanes));
  }
  for_each_vector(count - i,
                  [&](int64_t j, auto access) { access.write(function(access.read(x + i + j)), y + i + j); });
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
