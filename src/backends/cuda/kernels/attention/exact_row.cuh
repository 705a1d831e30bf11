// One query's attention, a key at a time. Tensor cores multiply every key and value, hidden or not, so a row that met a
// NaN, an infinity or a huge number is computed again here, slowly, by the rules of base/attention_rules.h.
#pragma once

#include <cmath>

#include "backends/cuda/kernels/attention/params.h"
#include "backends/cuda/kernels/product/elements.cuh"

namespace keel::cuda::attention {

// The whole warp calls it. `bias` is the query's own row, and may be null; without a sink, `sink` is -infinity.
template <class T, int kDepth, bool kGeneral>
KEEL_DEVICE void attend_exactly(const Params& params, const T* q, const T* k, const T* v, const float* bias,
                                KeySpan seen, float sink, T* y) {
  const int lane = threadIdx.x % 32;
  const auto begin = static_cast<int>(seen.first);
  const auto end = static_cast<int>(seen.end);
  const auto is_hidden = [&](int key) { return bias != nullptr && bias[key] <= kHidingBias; };
  const auto score_of = [&](int key) {
    if (key >= end) return -INFINITY;
    if (is_hidden(key)) return bias[key];
    float sum = 0;
#pragma unroll 2
    for (int i = 0; i < params.depth; i += 4) {
      const auto quad = [i](const T* row) {
        return product::widen<T>(*reinterpret_cast<const product::Quad<T>*>(row + i));
      };
      const float4 a = quad(q);
      const float4 b = quad(k + key * params.k.row_stride);
      sum = fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
    }
    if (kGeneral && params.cap_scale != 0) sum = tanhf(sum * params.cap_scale);
    return fmaf(sum, params.scale, bias != nullptr ? bias[key] : 0);
  };

  float greatest = sink;
  bool is_undefined = !(sink < INFINITY);
#pragma unroll 1
  for (int first = begin; first < end && !is_undefined; first += 32) {
    const float score = score_of(first + lane);
    greatest = fmaxf(greatest, score);
    is_undefined = __any_sync(~0U, !(score < INFINITY));
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2)
    greatest = fmaxf(greatest, __shfl_xor_sync(~0U, greatest, distance));
  const bool has_weights = !is_undefined && greatest > -INFINITY;

  float sums[kDepth / 32] = {};
  float total = kGeneral && has_weights ? product::fast_exp2((sink - greatest) * params.exponent) : 0;
#pragma unroll 1
  for (int first = begin; first < end && has_weights; first += 32) {
    const float own = product::fast_exp2((score_of(first + lane) - greatest) * params.exponent);
    const bool counts = first + lane < end && (own != 0 || !is_hidden(first + lane));
#pragma unroll 1
    for (unsigned left = __ballot_sync(~0U, counts); left != 0; left &= left - 1) {
      const int source = __ffs(left) - 1;
      const float weight = __shfl_sync(~0U, own, source);
      const T* value = v + (first + source) * params.v.row_stride + lane;
      total += weight;
#pragma unroll
      for (int i = 0; i < kDepth / 32; ++i) {
        if (32 * i + lane < params.value_depth) sums[i] = fmaf(weight, static_cast<float>(value[32 * i]), sums[i]);
      }
    }
  }

  const bool is_zero = is_undefined ? params.zeroed == ZeroedQueries::Undefined : params.zeroed != ZeroedQueries::None;
#pragma unroll
  for (int i = 0; i < kDepth / 32; ++i) {
    if (32 * i + lane < params.value_depth)
      y[32 * i + lane] = static_cast<T>(!has_weights && is_zero ? 0 : sums[i] * __fdividef(1, total));
  }
}

}  // namespace keel::cuda::attention
