// The loop interpreter's offsets and index checks, and its gathers whose rows share their offsets.
#pragma once

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/simd/elements.h"
#include "backends/cpu/kernels/simd/pack.h"
#include "base/checked.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// T is unsigned, since offsets wrap.
template <class T>
struct Offsets {
  static HWY_FLATTEN void ramp(int64_t start, int64_t step, void* offsets, int64_t count) {
    fill_row(static_cast<T*>(offsets), count,
             [=](int64_t i) { return static_cast<T>(start) + (static_cast<T>(i) * static_cast<T>(step)); });
  }

  static HWY_FLATTEN void add_term(const void* values, int64_t stride, void* offsets, int64_t count) {
    const auto* x = static_cast<const T*>(values);
    auto* y = static_cast<T*>(offsets);
    fill_row(y, count, [=](int64_t i) { return y[i] + (x[i] * static_cast<T>(stride)); });
  }
};

inline HWY_FLATTEN void wrap_indices(const Tile& tile) {
  map_two<int64_t>(tile, [](int64_t i, int64_t size) { return scalar::apply(MapOp::Add, i, size & (i >> 63)); });
}

inline HWY_FLATTEN void test_indices(const Tile& tile) {
  map_two<int64_t>(tile, [](int64_t i, int64_t size) {
    return static_cast<Flag>(static_cast<uint64_t>(i) < static_cast<uint64_t>(std::max<int64_t>(size, 0)));
  });
}

inline HWY_FLATTEN bool all_within(const int64_t* indices, int64_t count, int64_t size) {
  const auto last = static_cast<uint64_t>(std::max<int64_t>(size, 0) - 1);
  uint64_t signs = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i)
    signs |= static_cast<uint64_t>(indices[i]) | (last - static_cast<uint64_t>(indices[i]));
  return signs >> 63 == 0;
}

// Four rows at a time travel as the bytes of words.
template <class Byte>
HWY_FLATTEN void load_transposed_bytes(const void* memory, int64_t stride, Rows registers, int64_t rows,
                                       int64_t count) {
  constexpr int64_t kBlockRows = 16;
  const auto* x = static_cast<const Byte*>(memory);
  if (rows < kBlockRows || count < kLanes) {
    for (int64_t row = 0; row < rows; ++row)
      Moves<Byte, int32_t>::load(x + row, stride, registers.row<void>(row), count);
    return;
  }
  // The last block of each axis overlaps the one before it.
  for (int64_t next_row = 0; next_row < rows; next_row += kBlockRows) {
    const int64_t row = std::min(next_row, rows - kBlockRows);
    for (int64_t next = 0; next < count; next += kLanes) {
      const int64_t i = std::min(next, count - kLanes);
      const std::array<Vector, 4> words = transposed_block(x + (i * stride) + row, stride);
#pragma GCC unroll 16
      for (int k = 0; k < kBlockRows; ++k) {
        auto bytes = hn::ShiftRight<24>(hn::ShiftLeftSame(hn::BitCast(kIntegers, words[k / 4]), 24 - (k % 4 * 8)));
        if constexpr (std::is_unsigned_v<Byte>) bytes = bytes & hn::Set(kIntegers, 0xff);
        hn::StoreU(bytes, kIntegers, reinterpret_cast<int32_t*>(registers.base + ((row + k) * registers.stride)) + i);
      }
    }
  }
}

// For 32-bit elements, and for bytes, of which a lane's word holds four.
template <class Storage>
struct Shuffler {
  static constexpr int kPerWord = 4 / sizeof(Storage);
  static constexpr int32_t kWindow = kLanes * kPerWord;

  static HWY_FLATTEN bool plan(const int64_t* offsets, const Flag* guards, int64_t count, const Shuffles& shuffles) {
    constexpr int64_t kFar = std::numeric_limits<int64_t>::max();
    const auto are_apart = [=](int64_t i, int64_t j) {
      return static_cast<uint64_t>(offsets[i]) - static_cast<uint64_t>(offsets[j]) + kWindow > 2 * kWindow;
    };
    // Random offsets give themselves away at once, since three of them need three windows.
    if (count >= 3 && (guards == nullptr || all_set(guards, 3)) && are_apart(0, 1) && are_apart(1, 2) &&
        are_apart(0, 2))
      return false;
    // Whatever lies between two elements of a tensor may be read too.
    int64_t low = kFar;
    int64_t high = -kFar;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t offset = offsets[i];
      const bool is_read = guards == nullptr || guards[i] != 0;
      low = std::min(low, is_read ? offset : kFar);
      high = std::max(high, is_read ? offset : -kFar);
    }
    // Offsets are known to be valid only together with those of a row that is read.
    const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
    if (low > high || span < kWindow - 1 || span > uint64_t{1} << 30) return false;
    const auto range = static_cast<int32_t>(span + 1);
    fill_row(shuffles.picks, count, [=](int64_t i) {
      const auto place = static_cast<int32_t>(static_cast<uint64_t>(offsets[i]) - static_cast<uint64_t>(low));
      return guards == nullptr || guards[i] != 0 ? place : -1;
    });
    std::fill(shuffles.picks + count, shuffles.picks + round_up(count, kLanes), -1);
    const auto all = [](int32_t value) { return hn::Set(kIntegers, value); };
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto places = hn::LoadU(kIntegers, shuffles.picks + i);
      const auto is_skipped = places < all(0);
      const int32_t first =
          std::min(hn::ReduceMin(kIntegers, hn::IfThenElse(is_skipped, all(range), places)), range - kWindow);
      const int32_t second = std::max(hn::ReduceMax(kIntegers, places) + 1 - kWindow, 0);
      const auto in_first = places < all(first + kWindow);
      if (!hn::AllFalse(kIntegers, hn::AndNot(in_first, places < all(second)))) return false;
      const auto picks = places - hn::IfThenElse(in_first, all(first), all(second - kWindow));
      hn::StoreU(hn::IfThenElse(is_skipped, places, picks), kIntegers, shuffles.picks + i);
      shuffles.windows[i / kLanes] = {low + first, low + second};
    }
    return true;
  }

  static HWY_FLATTEN void apply(const void* memory, Shuffles shuffles, void* registers, int64_t count) {
    const auto window = [=](int64_t offset) {
      return hn::BitCast(kIntegers,
                         hn::LoadU(hn::ScalableTag<Storage>(), static_cast<const Storage*>(memory) + offset));
    };
    for_each_vector(count, [&](int64_t i, auto access) {
      const auto [first, second] = *shuffles.windows++;
      const auto picks = hn::LoadU(kIntegers, shuffles.picks + i);
      const auto lanes = hn::ShiftRight<kPerWord / 2>(picks) & hn::Set(kIntegers, (2 * kLanes) - 1);
      auto words =
          hn::TwoTablesLookupLanes(kIntegers, window(first), window(second), hn::IndicesFromVec(kIntegers, lanes));
      if constexpr (kPerWord > 1) {
        words = hn::ShiftRight<24>(words << hn::ShiftLeft<3>(hn::AndNot(picks, hn::Set(kIntegers, 3))));
        if constexpr (std::is_unsigned_v<Storage>) words = words & hn::Set(kIntegers, 0xff);
      }
      access.write(hn::BitCast(kFloats, hn::IfThenZeroElse(picks < hn::Zero(kIntegers), words)),
                   static_cast<float*>(registers) + i);
    });
  }
};

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
