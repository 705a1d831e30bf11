// Runs of elements that move as one access and are computed on as float32.
#pragma once

#include "backends/cuda/kernels/product/elements.cuh"

namespace keel::cuda {

using product::BF16;
using product::F16;
using product::F32;

// Aligned to its size, or to 16 bytes if it is larger. Elements of 16 bits are held in pairs.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  static constexpr bool kPaired = sizeof(T) == 2 && kCount > 1;

  std::conditional_t<kPaired, uint32_t, T> items[kPaired ? kCount / 2 : kCount];

  static KEEL_DEVICE Pack load(const T* from) { return *reinterpret_cast<const Pack*>(from); }

  static KEEL_DEVICE Pack of(const float* values) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kCount; i += kPaired ? 2 : 1) {
      if constexpr (kPaired) {
        pack.items[i / 2] = product::pack<T>(values[i], values[i + 1]);
      } else {
        pack.items[i] = static_cast<T>(values[i]);
      }
    }
    return pack;
  }

  static KEEL_DEVICE void store(T* to, const float* values) { *reinterpret_cast<Pack*>(to) = of(values); }

  KEEL_DEVICE float operator[](int i) const {
    if constexpr (kPaired) {
      const float2 pair = product::unpack<T>(items[i / 2]);
      return i % 2 == 0 ? pair.x : pair.y;
    } else {
      return static_cast<float>(items[i]);
    }
  }
};

// Safe before wait_for_earlier_kernels(), because the L2 cache is coherent.
KEEL_DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

}  // namespace keel::cuda
