// The functions of element_table.h as plain loops over scalar_math.h, most of which the compiler vectorises.
#pragma once

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/kernels/element_table.h"
#include "backends/cpu/kernels/simd/vector.h"
#include "base/scalar_math.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// Calls `function(T{})` with the C++ type that holds a register.
template <class Function>
TileFunction with_register_type(DType type, const Function& function) {
  switch (type) {
    case DType::F32: return function(float{});
    case DType::F64: return function(double{});
    case DType::I64: return function(int64_t{});
    case DType::U64: return function(uint64_t{});
    default: return function(int32_t{});
  }
}

// y[i] = element(i). No result overlaps an operand.
template <class T, class Element>
HWY_INLINE void fill_row(T* y, int64_t count, const Element& element) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) y[i] = element(i);
}

// Masks a position to 0 in a uniform row.
HWY_INLINE int64_t position_mask(const Rows& rows) { return rows.uniform ? 0 : -1; }

template <class T, class Function>
HWY_INLINE void map_one(const Tile& tile, const Function& function) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* x = tile.inputs[0].row<T>(row);
    fill_row(tile.output.row<decltype(function(*x))>(row), tile.columns, [&](int64_t i) { return function(x[i]); });
  }
}

template <class T, class Function>
HWY_INLINE void map_two(const Tile& tile, const Function& function) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* a = tile.inputs[0].row<T>(row);
    const T* b = tile.inputs[1].row<T>(row);
    auto* y = tile.output.row<decltype(function(*a, *b))>(row);
    if (tile.inputs[0].uniform) {
      fill_row(y, tile.columns, [&, first = *a](int64_t i) { return function(first, b[i]); });
    } else if (tile.inputs[1].uniform) {
      fill_row(y, tile.columns, [&, second = *b](int64_t i) { return function(a[i], second); });
    } else {
      fill_row(y, tile.columns, [&](int64_t i) { return function(a[i], b[i]); });
    }
  }
}

template <class T, MapOp Op>
HWY_FLATTEN void map_fixed(const Tile& tile) {
  if constexpr (is_comparison(Op)) {
    map_two<T>(tile, [](T a, T b) { return static_cast<Flag>(scalar::compare(Op, a, b)); });
  } else {
    map_two<T>(tile, [](T a, T b) { return scalar::apply(Op, a, b); });
  }
}

inline HWY_FLATTEN void negate_flags(const Tile& tile) {
  map_one<Flag>(tile, [](Flag flag) { return flag ^ 1; });
}

// One element at a time.
template <class T>
void map_any(const Tile& tile) {
  const auto& [first, second, unused] = tile.inputs;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* a = first.row<T>(row);
    const T* b = second.row<T>(row);
    T* y = tile.output.row<T>(row);
    for (int64_t i = 0; i < tile.columns; ++i)
      y[i] = scalar::apply(tile.op, a[i & position_mask(first)], b[i & position_mask(second)]);
  }
}

// Whether float64 holds each element exactly.
template <class T>
HWY_INLINE bool fit_doubles(const Tile& tile, const Rows& rows) {
  uint64_t excess = 0;
  for (int64_t row = 0; row < tile.rows && sizeof(T) > 4; ++row) {
    const T* x = rows.row<T>(row);
    const int64_t count = rows.uniform ? 1 : tile.columns;
    for (int64_t i = 0; i < count; ++i) excess |= (static_cast<uint64_t>(x[i]) + (uint64_t{1} << 52)) >> 53;
  }
  return excess == 0;
}

// Processors divide only floats in vectors. A quotient of such integers never rounds to the next whole number.
template <class T, MapOp Op>
HWY_FLATTEN void divide_integers(const Tile& tile) {
  if (!fit_doubles<T>(tile, tile.inputs[0]) || !fit_doubles<T>(tile, tile.inputs[1])) return map_any<T>(tile);
  map_two<T>(tile, [](T a, T b) -> T {
    const bool is_special = b == 0 || b == -1;
    const T divisor = is_special ? 1 : b;
    const auto quotient = static_cast<T>(static_cast<double>(a) / static_cast<double>(divisor));
    if constexpr (Op == MapOp::Rem) return a - (quotient * divisor);
    return is_special ? scalar::apply(MapOp::Mul, a, b) : quotient;
  });
}

// A copy of the values for false, over which the others are written.
template <class T>
HWY_FLATTEN void select_elements(const Tile& tile) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Flag* flags = tile.inputs[0].row<Flag>(row);
    const Rows& copied = tile.inputs[tile.inputs[0].uniform && *flags != 0 ? 1 : 2];
    const T* x = copied.row<T>(row);
    T* y = tile.output.row<T>(row);
    copied.uniform ? std::fill_n(y, tile.columns, *x) : std::copy_n(x, tile.columns, y);
    if (tile.inputs[0].uniform) continue;
    const T* a = tile.inputs[1].row<T>(row);
    const auto choose = [&](int64_t i, T value) {
      const T other = y[i];
      return flags[i] != 0 ? value : other;
    };
    if (tile.inputs[1].uniform) {
      fill_row(y, tile.columns, [&, value = *a](int64_t i) { return choose(i, value); });
    } else {
      fill_row(y, tile.columns, [&](int64_t i) { return choose(i, a[i]); });
    }
  }
}

template <class T, ReduceOp Op>
HWY_FLATTEN void fold_elements(const Tile& tile) {
  constexpr int64_t kChains = 32;
  const auto combine = [](T* y, const T* x, int64_t count) {
    fill_row(y, count, [=](int64_t i) { return scalar::apply(combiner(Op), y[i], x[i]); });
  };
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* x = tile.inputs[0].row<T>(row);
    T* y = tile.output.row<T>(row);
    if (!tile.output.uniform) {
      combine(y, x, tile.columns);
      continue;
    }
    T total = *y;
    int64_t i = 0;
    if (tile.columns >= 2 * kChains) {
      std::array<T, kChains> chains;
      std::copy_n(x, kChains, chains.data());
      for (i = kChains; i + kChains <= tile.columns; i += kChains) combine(chains.data(), x + i, kChains);
      for (const T chain : chains) total = scalar::apply(combiner(Op), total, chain);
    }
    for (; i < tile.columns; ++i) total = scalar::apply(combiner(Op), total, x[i]);
    *y = total;
  }
}

// Whether each element lies within the range of int32.
template <class T>
HWY_INLINE bool fit_words(const Tile& tile) {
  std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t> excess = 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* x = tile.inputs[0].row<T>(row);
    for (int64_t i = 0; i < tile.columns; ++i) {
      if constexpr (std::is_integral_v<T>) {
        excess |= (static_cast<uint64_t>(x[i]) + (uint64_t{1} << 31)) >> 32;
      } else {
        excess |= std::abs(x[i]) < T{0x1p31} ? 0 : -1;
      }
    }
  }
  return excess == 0;
}

template <class From, class To>
HWY_FLATTEN void convert_elements(const Tile& tile) {
  // Before AVX-512, vectors convert floats only to and from int32.
  if constexpr (HWY_ARCH_X86 && !kHasMasks && std::is_floating_point_v<From> != std::is_floating_point_v<To> &&
                (std::is_same_v<From, int64_t> || std::is_same_v<To, int64_t>)) {
    if (fit_words<From>(tile))
      return map_one<From>(tile, [](From x) { return static_cast<To>(static_cast<int32_t>(x)); });
  }
  map_one<From>(tile, [](From x) { return +scalar::convert<To>(x); });  // a bool becomes a Flag
}

// With AVX2 come instructions that convert float16, which the compiler does not find.
template <class T>
constexpr bool kIsNativeHalf = std::is_same_v<T, Float16> && HWY_TARGET <= HWY_AVX2;
constexpr hn::Rebind<hwy::float16_t, Floats> kHalves;

template <class Storage, class Register>
HWY_FLATTEN void narrow_elements(const Tile& tile) {
  if constexpr (kIsNativeHalf<Storage>) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      transform_row(tile.inputs[0].row<float>(row), tile.output.row<float>(row), tile.columns,
                    [](Vector x) { return hn::PromoteTo(kFloats, hn::DemoteTo(kHalves, x)); });
    }
  } else {
    map_one<Register>(tile, [](Register x) { return static_cast<Register>(static_cast<Storage>(x)); });
  }
}

inline HWY_FLATTEN bool all_set(const Flag* flags, int64_t count) {
  if (flags == kTrueFlags.data()) return true;
  Flag all = 1;
  for (int64_t i = 0; i < count; ++i) all &= flags[i];
  return all != 0;
}

template <class T>
HWY_FLATTEN void copy_elements(const Tile& shared) {
  // A call for each short row would leave the processor too few of their cache misses in flight.
  constexpr int64_t kShortRowWords = 256;
  const Tile tile = shared;  // a copy, which no store can alias
  const int64_t words = tile.columns * int64_t{sizeof(T) / sizeof(float)};
  if (!tile.inputs[0].uniform && words <= kShortRowWords && (kHasMasks || words % kLanes == 0)) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      transform_row(tile.inputs[0].row<float>(row), tile.output.row<float>(row), words, [](Vector x) { return x; });
    }
    return;
  }
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* x = tile.inputs[0].row<T>(row);
    T* y = tile.output.row<T>(row);
    tile.inputs[0].uniform ? std::fill_n(y, tile.columns, T{*x}) : std::copy_n(x, tile.columns, y);
  }
}

template <class T>
HWY_FLATTEN void stream_elements(const Tile& shared) {
  constexpr uintptr_t kLineBytes = 64;
  const Tile tile = shared;
  const int64_t bytes = tile.columns * int64_t{sizeof(T)};
  if ((std::bit_cast<uintptr_t>(tile.output.base) | static_cast<uintptr_t>(tile.output.stride | bytes)) % kLineBytes !=
      0)
    return copy_elements<T>(shared);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const float* x = tile.inputs[0].row<float>(row);
    auto* y = tile.output.row<float>(row);
    for (int64_t i = 0; i < bytes / int64_t{sizeof(float)}; i += kLanes) hn::Stream(load(x + i), kFloats, y + i);
  }
}

// A Bool in memory.
struct BoolByte {
  uint8_t bits = 0;

  BoolByte() = default;
  explicit BoolByte(Flag flag) : bits(static_cast<uint8_t>(flag)) {}
  explicit operator Flag() const { return bits != 0 ? 1 : 0; }
};

// Calls `function(Storage{}, Register{})`.
template <class Function>
auto with_both_types(DType storage, const Function& function) {
  if (storage == DType::Bool) return function(BoolByte{}, Flag{});
  return with_storage_type(storage, [&]<class Storage>(std::type_identity<Storage>) {
    if constexpr (std::is_class_v<Storage>) {
      return function(Storage{}, float{});
    } else if constexpr (std::is_same_v<Storage, uint32_t>) {
      return function(Storage{}, int64_t{});
    } else {
      return function(Storage{}, +Storage{});  // promotes the short integers to int32_t
    }
  });
}

template <class From, class To>
HWY_NOINLINE HWY_FLATTEN void move_elements(const void* from, int64_t from_stride, void* to, int64_t to_stride,
                                            int64_t count) {
  const auto* x = static_cast<const From*>(from);
  auto* y = static_cast<To*>(to);
  if (from_stride == 1 && to_stride == 1) {
    if constexpr (kIsNativeHalf<From>) {
      for (; count >= kLanes; count -= kLanes, x += kLanes, y += kLanes)
        store(hn::PromoteTo(kFloats, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(x))), y);
    } else if constexpr (kIsNativeHalf<To>) {
      for (; count >= kLanes; count -= kLanes, x += kLanes, y += kLanes)
        hn::StoreU(hn::DemoteTo(kHalves, load(x)), kHalves, reinterpret_cast<hwy::float16_t*>(y));
    }
    return fill_row(y, count, [=](int64_t i) { return static_cast<To>(x[i]); });
  }
  for (int64_t i = 0; i < count; ++i) y[i * to_stride] = static_cast<To>(x[i * from_stride]);
}

template <class Storage, class Register>
struct Moves {
  static void load(const void* memory, int64_t stride, void* registers, int64_t count) {
    move_elements<Storage, Register>(memory, stride, registers, 1, count);
  }

  static void gather(const void* memory, const int64_t* offsets, const Flag* guards, void* registers, int64_t count) {
    const auto* x = static_cast<const Storage*>(memory);
    auto* y = static_cast<Register*>(registers);
    if (guards == nullptr || all_set(guards, count)) {
      constexpr int64_t kBlock = 16;
      int64_t i = 0;
      // Gathers tend to move on through a tensor, in an order that the processor's prefetcher cannot follow.
      const Storage* ahead = count >= 8 * kBlock ? x + *std::max_element(offsets, offsets + kBlock) : x;
      for (; i + kBlock <= count; i += kBlock) {
        __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<uintptr_t>(ahead) + (i * sizeof(Storage))));
#pragma GCC unroll 16
        for (int64_t j = 0; j < kBlock; ++j) y[i + j] = static_cast<Register>(x[offsets[i + j]]);
      }
      for (; i < count; ++i) y[i] = static_cast<Register>(x[offsets[i]]);
    } else {
      for (int64_t i = 0; i < count; ++i) y[i] = guards[i] != 0 ? static_cast<Register>(x[offsets[i]]) : 0;
    }
  }

  static void store(const void* registers, bool uniform, void* memory, int64_t stride, int64_t count) {
    move_elements<Register, Storage>(registers, uniform ? 0 : 1, memory, stride, count);
  }
};

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
