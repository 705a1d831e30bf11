// The arithmetic that turns the integer sums of a product of bytes into its results; params.h defines it.
#pragma once

#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda::product {

KEEL_DEVICE float along(const Line& line, float x) { return fmaf(x, line.factor, line.offset); }

// Rounds to even and saturates to [0, 255], giving the two low bytes.
KEEL_DEVICE uint32_t to_bytes(float low, float high) {
#if __CUDA_ARCH__ >= 750
  uint32_t pair;
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));
  return pair;
#else
  return min(max(__float2int_rn(low), 0), 255) | (min(max(__float2int_rn(high), 0), 255) << 8);
#endif
}

// The byte becomes the low bits of the float 2^23, which is much faster than the conversion instruction.
KEEL_DEVICE float from_byte(uint32_t word, int index) {
  return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + index)) - 8388608.0F;
}

// Takes each value to the byte that the product alone would have stored.
template <int kCount>
KEEL_DEVICE void round_to_bytes(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    const uint32_t pair = to_bytes(values[i], values[i + 1]);
    values[i] = from_byte(pair, 0);
    values[i + 1] = from_byte(pair, 1);
  }
}

// What takes a column's sums to the end of the first line. `offset` holds the bits of an integer.
KEEL_DEVICE Line column_line(const Quantisation& quantisation, float offset, float scale, float bias) {
  const float shift = fmaf(__int2float_rn(__float_as_int(offset)), scale, bias);
  return {scale * quantisation.first.factor, along(quantisation.first, shift)};
}

KEEL_DEVICE float with_residual(const Quantisation& quantisation, float value, float residual) {
  return fmaf(residual, quantisation.residual_factor, along(quantisation.second, value));
}

// Without an activation, the host has folded the last line into those before it.
template <int kCount>
KEEL_DEVICE void activate_for_bytes(const Output& output, float (&values)[kCount]) {
  if (output.activation.kind == ActivationKind::None) return;
  activate<F32>(output.activation, values);
  transform(values, [&](float x) { return along(output.quantisation.last, x); });
}

}  // namespace keel::cuda::product
