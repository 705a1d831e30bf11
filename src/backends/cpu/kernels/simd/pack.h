// Transposition, and the packing of weights into the panels that table.h describes.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/kernels/simd/vector.h"
#include "backends/cpu/kernels/table.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// A strip's sums fill three quarters of the vector registers.
constexpr int kPanelVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kPanelColumns = kPanelVectors * kLanes;

HWY_INLINE int64_t panel_width(int64_t columns_left) {
  return std::min(kPanelColumns, (columns_left + kLanes - 1) / kLanes * kLanes);
}

// Sixteen bytes from every fourth row, one row to each 128-bit block.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const T* from, int64_t stride) {
  constexpr int64_t kHalf = hn::MaxLanes(Tag()) / 2;
  if constexpr (kHalf == 2) {
    return hn::BitCast(tag, hn::LoadU(hn::Repartition<T, Tag>(), from));
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, from + (kHalf * stride), stride), load_blocks(half, from, stride));
  }
}

// The columns of kLanes rows of four words.
template <class T>
HWY_INLINE std::array<Vector, 4> transposed_block(const T* from, int64_t stride) {
  const Vector r0 = load_blocks(kFloats, from, stride);
  const Vector r1 = load_blocks(kFloats, from + stride, stride);
  const Vector r2 = load_blocks(kFloats, from + (2 * stride), stride);
  const Vector r3 = load_blocks(kFloats, from + (3 * stride), stride);
  const Vector even_low = hn::InterleaveLower(kFloats, r0, r2);
  const Vector odd_low = hn::InterleaveLower(kFloats, r1, r3);
  const Vector even_high = hn::InterleaveUpper(kFloats, r0, r2);
  const Vector odd_high = hn::InterleaveUpper(kFloats, r1, r3);
  return {hn::InterleaveLower(kFloats, even_low, odd_low), hn::InterleaveUpper(kFloats, even_low, odd_low),
          hn::InterleaveLower(kFloats, even_high, odd_high), hn::InterleaveUpper(kFloats, even_high, odd_high)};
}

HWY_INLINE void transpose_block(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const std::array<Vector, 4> columns = transposed_block(from, from_stride);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) store(columns[i], to + (i * to_stride));
}

// From dense pixels of two or three channels to planes. Returns how many pixels it moved, which are whole vectors.
HWY_INLINE int64_t deinterleave(const float* from, float* to, int64_t plane, int64_t pixels, int64_t channels) {
  int64_t i = 0;
  for (std::array<Vector, 3> v; i + kLanes <= pixels; i += kLanes) {
    if (channels == 2) {
      hn::LoadInterleaved2(kFloats, from + (2 * i), v[0], v[1]);
    } else {
      hn::LoadInterleaved3(kFloats, from + (3 * i), v[0], v[1], v[2]);
      store(v[2], to + (2 * plane) + i);
    }
    store(v[0], to + i);
    store(v[1], to + plane + i);
  }
  return i;
}

// The reverse of that.
HWY_INLINE int64_t interleave(const float* from, int64_t plane, float* to, int64_t pixels, int64_t channels) {
  int64_t i = 0;
  for (; i + kLanes <= pixels; i += kLanes) {
    if (channels == 2) {
      hn::StoreInterleaved2(load(from + i), load(from + plane + i), kFloats, to + (2 * i));
    } else {
      hn::StoreInterleaved3(load(from + i), load(from + plane + i), load(from + (2 * plane) + i), kFloats,
                            to + (3 * i));
    }
  }
  return i;
}

inline void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                      int64_t columns) {
  if (from_stride == columns && (columns == 2 || columns == 3)) {
    const int64_t done = deinterleave(from, to, to_stride, rows, columns);
    from += done * from_stride;
    to += done;
    rows -= done;
  } else if (to_stride == rows && (rows == 2 || rows == 3)) {
    const int64_t done = interleave(from, from_stride, to, columns, rows);
    from += done;
    to += done * to_stride;
    columns -= done;
  }
  const int64_t block_rows = rows / kLanes * kLanes;
  const int64_t block_columns = columns / 4 * 4;
  for (int64_t row = 0; row < block_rows; row += kLanes) {
    for (int64_t column = 0; column < block_columns; column += 4) {
      transpose_block(from + (row * from_stride) + column, from_stride, to + (column * to_stride) + row, to_stride);
    }
  }
  // Words of packed integers come through here too, and those need not be aligned.
  const auto move = [=](int64_t row, int64_t column) {
    std::memcpy(to + (column * to_stride) + row, from + (row * from_stride) + column, sizeof(float));
  };
  for (int64_t column = block_columns; column < columns; ++column) {
    for (int64_t row = 0; row < block_rows; ++row) move(row, column);
  }
  for (int64_t row = block_rows; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) move(row, column);
  }
}

inline void pack_panel(const WeightView& weights, int64_t columns, int64_t depth, float* panel) {
  const int64_t width = panel_width(columns);
  if (weights.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      const float* from = weights.data + (k * weights.depth_stride);
      for_each_vector(columns, [&](int64_t i, auto access) { store(access.read(from + i), panel + (k * width) + i); });
    }
    return;
  }
  if (columns < width) std::fill_n(panel, depth * width, 0.0F);
  if (weights.depth_stride == 1) {
    transpose(weights.data, weights.column_stride, panel, width, columns, depth);
    return;
  }
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(panel + (k * width) + column,
                  weights.data + (column * weights.column_stride) + (k * weights.depth_stride), sizeof(float));
    }
  }
}

inline void pack(const WeightView& weights, int64_t columns, int64_t depth, float* panels) {
  for (int64_t column = 0; column < columns; column += kPanelColumns) {
    pack_panel({weights.data + (column * weights.column_stride), weights.column_stride, weights.depth_stride},
               std::min(kPanelColumns, columns - column), depth, panels + (column * depth));
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
