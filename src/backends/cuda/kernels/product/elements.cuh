// Element types and index arithmetic for the product and attention kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "backends/cuda/kernels/launch_order.cuh"
#include "backends/cuda/kernels/product/params.h"

#define KEEL_DEVICE __device__ __forceinline__

namespace keel::cuda::product {

using F32 = float;
using F16 = __half;
using BF16 = __nv_bfloat16;
using I8 = int8_t;  // the input may also be unsigned

// What products of T add up in.
template <class T>
using Sum = std::conditional_t<sizeof(T) == 1, uint32_t, float>;

KEEL_DEVICE float float_bits(float sum) { return sum; }
KEEL_DEVICE float float_bits(uint32_t sum) { return __uint_as_float(sum); }

// Two 16-bit elements in one register.
template <class T>
KEEL_DEVICE uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, F16>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <class T>
KEEL_DEVICE float2 unpack(uint32_t pair) {
  if constexpr (std::is_same_v<T, F16>) {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
  }
}

// Four elements that move as one access.
template <class T>
using Quad = std::conditional_t<sizeof(T) == 4, float4, uint2>;

template <class T>
KEEL_DEVICE float4 widen(const Quad<T>& quad) {
  if constexpr (sizeof(T) == 4) {
    return quad;
  } else {
    const float2 low = unpack<T>(quad.x);
    const float2 high = unpack<T>(quad.y);
    return {low.x, low.y, high.x, high.y};
  }
}

template <class T>
KEEL_DEVICE Quad<T> narrow(const float* values) {
  if constexpr (sizeof(T) == 4) {
    return {values[0], values[1], values[2], values[3]};
  } else {
    return {pack<T>(values[0], values[1]), pack<T>(values[2], values[3])};
  }
}

// Flushes subnormal results to zero.
KEEL_DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// The `pair` that lane `source` holds.
KEEL_DEVICE float2 from_lane(float2 pair, int source) {
  return {__shfl_sync(~0U, pair.x, source), __shfl_sync(~0U, pair.y, source)};
}

// The same in every lane, in a way that the compiler can see.
KEEL_DEVICE int warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

struct Division {
  int quotient, remainder;
};

KEEL_DEVICE Division divide(int number, const Divisor& by) {
  const auto quotient = static_cast<int>((__umulhi(number, by.multiplier) + number) >> by.shift);
  return {quotient, number - quotient * by.value};
}

// Where a tile begins.
struct Tile {
  int group, row, column;
};

KEEL_DEVICE Tile locate(int index, const TileGrid& grid, int rows, int columns) {
  const auto [band, column] = divide(index, grid.columns);
  const auto [group, row] = divide(band, grid.rows);
  return {group, row * rows, column * columns};
}

// The input position under the first tap of the window that gives an output row.
struct Corner {
  int image, y, x;
};

KEEL_DEVICE Corner window_corner(int row, const Axis& height, const Axis& width) {
  const auto [line, x] = divide(row, width.output);
  const auto [image, y] = divide(line, height.output);
  return {image, y * height.stride - height.pad, x * width.stride - width.pad};
}

// The row of an enlarged residual that goes with a row of the output.
KEEL_DEVICE int source_row(int row, const Enlargement& enlargement) {
  const auto [line, x] = divide(row, enlargement.width);
  return divide(line, enlargement.down).quotient * enlargement.source_width + divide(x, enlargement.across).quotient;
}

// The offset of the 16-byte `piece` of a row in a shared block of k. Eight rows of one piece touch every bank once.
KEEL_DEVICE int swizzled(int row, int piece) { return row * kBlockBytes + ((piece ^ (row & 7)) << 4); }

}  // namespace keel::cuda::product
