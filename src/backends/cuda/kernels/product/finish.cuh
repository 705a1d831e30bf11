// What the epilogue for any output size does to four neighbouring sums.
#pragma once

#include "backends/cuda/kernels/product/quantised.cuh"

namespace keel::cuda::product {

// How many of four columns exist, and whether they are aligned as a whole.
struct Extent {
  int count;
  bool whole;
};

template <class T>
KEEL_DEVICE Quad<T> load_quad(const void* base, int64_t offset, Extent extent) {
  const T* from = static_cast<const T*>(base) + offset;
  if (extent.whole) return *reinterpret_cast<const Quad<T>*>(from);
  float values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] = i < extent.count ? static_cast<float>(from[i]) : 0;
  return narrow<T>(values);
}

template <class T>
KEEL_DEVICE void store_quad(void* base, int64_t offset, const float* values, Extent extent) {
  T* to = static_cast<T*>(base) + offset;
  if (extent.whole) {
    *reinterpret_cast<Quad<T>*>(to) = narrow<T>(values);
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < extent.count) to[i] = static_cast<T>(values[i]);
  }
}

// Integer sums travel in the bits of floats.
template <class T>
KEEL_DEVICE void add_sums(float4& sum, const float4& term) {
  const auto add = [](float a, float b) {
    return sizeof(T) == 1 ? __uint_as_float(__float_as_uint(a) + __float_as_uint(b)) : a + b;
  };
  sum = {add(sum.x, term.x), add(sum.y, term.y), add(sum.z, term.z), add(sum.w, term.w)};
}

template <class T>
struct Finish {
  using Residual = Quad<T>;

  const Output& output;
  Extent extent;
  float4 bias = {};

  KEEL_DEVICE void load_columns(int first) {
    if (output.bias != nullptr) bias = load_quad<float>(output.bias, first, extent);
  }

  KEEL_DEVICE Residual fetch(int64_t offset) const { return load_quad<T>(output.residual, offset, extent); }

  KEEL_DEVICE void combine(const float4& sum, const Residual& fetched, float* values) const {
    const float4 residual = widen<T>(fetched);
    values[0] = fmaf(sum.x, output.scale, bias.x) + residual.x;
    values[1] = fmaf(sum.y, output.scale, bias.y) + residual.y;
    values[2] = fmaf(sum.z, output.scale, bias.z) + residual.z;
    values[3] = fmaf(sum.w, output.scale, bias.w) + residual.w;
  }

  template <int kCount>
  KEEL_DEVICE void apply_activation(float (&values)[kCount]) const {
    activate<T>(output.activation, values);
  }

  KEEL_DEVICE void meet_late(const Residual& fetched, float* values) const {
    const float4 residual = widen<T>(fetched);
    values[0] = with_late_residual(output, values[0], residual.x);
    values[1] = with_late_residual(output, values[1], residual.y);
    values[2] = with_late_residual(output, values[2], residual.z);
    values[3] = with_late_residual(output, values[3], residual.w);
  }

  KEEL_DEVICE void store(int64_t offset, const float* values) const { store_quad<T>(output.y, offset, values, extent); }
};

// The types of the results and the residual are known only at run time.
template <>
struct Finish<I8> {
  using Residual = float4;  // or four bytes, in the bits of the first

  const Output& output;
  Extent extent;
  float4 offsets = {};
  float4 scales = {};
  float4 bias = {};

  KEEL_DEVICE void load_columns(int first) {
    offsets = load_quad<float>(quantisation().offsets, first, extent);
    if (!stores(Stored::Sums)) scales = load_quad<float>(quantisation().scales, first, extent);
    if (output.bias != nullptr) bias = load_quad<float>(output.bias, first, extent);
  }

  KEEL_DEVICE Residual fetch(int64_t offset) const {
    if (quantisation().float_residual) return load_quad<float>(output.residual, offset, extent);
    const uint8_t* from = static_cast<const uint8_t*>(output.residual) + offset;
    if (extent.whole) return {*reinterpret_cast<const float*>(from)};
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) word |= i < extent.count ? uint32_t{from[i]} << (8 * i) : 0;
    return {__uint_as_float(word)};
  }

  KEEL_DEVICE void combine(float4 sum, Residual residual, float* to) const {
    if (stores(Stored::Sums)) {
      add_sums<I8>(sum, offsets);
    } else {
      sum = reals(sum, residual);
    }
    to[0] = sum.x;
    to[1] = sum.y;
    to[2] = sum.z;
    to[3] = sum.w;
  }

  template <int kCount>
  KEEL_DEVICE void apply_activation(float (&values)[kCount]) const {
    activate_for_bytes(output, values);
  }

  KEEL_DEVICE void store(int64_t offset, const float* values) const {
    if (!stores(Stored::Bytes)) return store_quad<F32>(output.y, offset, values, extent);
    const uint32_t word = __byte_perm(to_bytes(values[0], values[1]), to_bytes(values[2], values[3]), 0x5410) ^
                          (quantisation().signed_output ? kSignBits : 0);
    uint8_t* to = static_cast<uint8_t*>(output.y) + offset;
    if (extent.whole) {
      *reinterpret_cast<uint32_t*>(to) = word;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < extent.count) to[i] = word >> (8 * i);
    }
  }

  KEEL_DEVICE const Quantisation& quantisation() const { return output.quantisation; }
  KEEL_DEVICE bool stores(Stored type) const { return quantisation().stored == type; }

  KEEL_DEVICE float4 reals(const float4& sum, Residual residual) const {
    const Quantisation& q = quantisation();
    const auto scaled = [&](float bits, float offset, float scale, float shift) {
      return along(column_line(q, offset, scale, shift), __int2float_rn(__float_as_int(bits)));
    };
    float v[4] = {scaled(sum.x, offsets.x, scales.x, bias.x), scaled(sum.y, offsets.y, scales.y, bias.y),
                  scaled(sum.z, offsets.z, scales.z, bias.z), scaled(sum.w, offsets.w, scales.w, bias.w)};
    if (q.rounds) round_to_bytes(v);
    if (output.residual != nullptr && !q.float_residual) {
      const uint32_t word = __float_as_uint(residual.x) ^ (q.signed_residual ? kSignBits : 0);
      residual = {from_byte(word, 0), from_byte(word, 1), from_byte(word, 2), from_byte(word, 3)};
    }
    return {with_residual(q, v[0], residual.x), with_residual(q, v[1], residual.y), with_residual(q, v[2], residual.z),
            with_residual(q, v[3], residual.w)};
  }
};

}  // namespace keel::cuda::product
