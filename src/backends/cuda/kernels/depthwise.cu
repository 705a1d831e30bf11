// Depthwise convolution with channels innermost. A thread computes a strip of rows in one column, so that it loads
// each input and weight once for all of them; its neighbours' columns meet in the L1 cache.
#include "backends/cuda/kernels/depthwise.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda {
namespace {

KEEL_DEVICE bool inside(int position, int extent) {
  return static_cast<unsigned>(position) < static_cast<unsigned>(extent);
}

template <class T, int kLanes, int kTapsDown, int kTapsAcross, int kStride, int kRows>
class Strip {
 public:
  KEEL_DEVICE Strip(const DepthwiseParams& p, int thread) : p_(p) {
    const auto [pixel, pack] = product::divide(thread, p.packs);
    const auto [line, column] = product::divide(pixel, p.width.output);
    const auto [image, strip] = product::divide(line, p.strips);
    image_ = image;
    row_ = strip * kRows;
    column_ = column;
    channel_ = pack * kLanes;
  }

  KEEL_DEVICE void run() {
    // Prefetches bypass the L1 cache, so if every thread asked they would queue at one slice of the L2.
    if (p_.bias != nullptr && (image_ | row_ | column_) == 0) prefetch_to_l2(p_.bias + channel_);
    begin_kernel();
    Pack<float, kLanes> bias{};
    if (p_.bias != nullptr) bias = Pack<float, kLanes>::load(p_.bias + channel_);
    if constexpr (kTapsAcross != 0) {
#pragma unroll
      for (int tap = 0; tap < kTapsAcross; ++tap) add_column(tap);
    } else {
#pragma unroll 1
      for (int tap = 0; tap < p_.width.taps.value; ++tap) add_column(tap);
    }
    finish(bias);
  }

 private:
  using Elements = Pack<T, kLanes>;

  // The inputs under one column of taps. Each costs one multiply-add and one test, since those outnumber the loads.
  struct Column {
    const T* top;  // may lie in the padding
    int row_elements, first_row, rows, dilation;

    KEEL_DEVICE Elements operator[](int step) const {
      const int down = kRows > 1 ? step : step * dilation;
      const T* from = top + int64_t{row_elements} * down;
      return inside(first_row + down, rows) ? Elements::load(from) : Elements{};
    }
  };

  KEEL_DEVICE Column inputs_under(int tap) const {
    const int y = row_ * p_.height.stride - p_.height.pad;
    const int x = column_ * p_.width.stride - p_.width.pad + tap * p_.width.dilation;
    const int row_elements = p_.width.input * p_.channels;
    const T* row = static_cast<const T*>(p_.x) + (int64_t{image_ * p_.height.input + y} * row_elements + channel_);
    const T* top = row + int64_t{x} * p_.channels;
    asm("" : "+l"(top));  // or the compiler works out each address from scratch
    __builtin_assume(__isGlobal(top));
    return {top, row_elements, y, inside(x, p_.width.input) ? p_.height.input : 0, p_.height.dilation};
  }

  KEEL_DEVICE Elements weight(int down, int across) const {
    return Elements::load(static_cast<const T*>(p_.weights) +
                          ((down * p_.width.taps.value + across) * p_.channels + channel_));
  }

  KEEL_DEVICE void add(int row, const Elements& x, const Elements& w) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) sums_[row * kLanes + i] = fmaf(x[i], w[i], sums_[row * kLanes + i]);
  }

  KEEL_DEVICE void add_column(int tap) {
    const Column column = inputs_under(tap);
    if constexpr (kTapsDown == 0) {
#pragma unroll 2
      for (int down = 0; down < p_.height.taps.value; ++down) add(0, column[down], weight(down, tap));
    } else {
      Elements inputs[(kRows - 1) * kStride + kTapsDown];
#pragma unroll
      for (int step = 0; step < (kRows - 1) * kStride + kTapsDown; ++step) inputs[step] = column[step];
#pragma unroll
      for (int down = 0; down < kTapsDown; ++down) {
        const Elements w = weight(down, tap);
#pragma unroll
        for (int row = 0; row < kRows; ++row) add(row, inputs[row * kStride + down], w);
      }
    }
  }

  KEEL_DEVICE unsigned output_offset(int row) const {
    const unsigned line = image_ * p_.height.output.value + row_ + row;
    return (line * p_.width.output.value + column_) * p_.channels + channel_;
  }

  KEEL_DEVICE bool has_row(int row) const { return row == 0 || row_ + row < p_.height.output.value; }

  KEEL_DEVICE void finish(const Pack<float, kLanes>& bias) {
#pragma unroll
    for (int i = 0; i < kRows * kLanes; ++i) sums_[i] = fmaf(sums_[i], p_.scale, bias[i % kLanes]);
    if (p_.residual != nullptr) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (!has_row(row)) continue;
        const Elements residual = Elements::load(static_cast<const T*>(p_.residual) + output_offset(row));
#pragma unroll
        for (int i = 0; i < kLanes; ++i) sums_[row * kLanes + i] += residual[i];
      }
    }
    product::activate<T>(p_.activation, sums_);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (has_row(row)) Elements::store(static_cast<T*>(p_.y) + output_offset(row), sums_ + row * kLanes);
    }
  }

  const DepthwiseParams& p_;
  int image_, row_, column_, channel_;
  float sums_[kRows * kLanes] = {};
};

}  // namespace

// Short strips are held to fewer registers, so that more threads hide the latency of their loads.
#define KEEL_TYPED(T, name, lanes, down, across, stride, rows)                                  \
  extern "C" __global__ void __launch_bounds__(kDepthwiseThreads, rows > 4 || down > 3 ? 4 : 6) \
      depthwise_##name##_##T(DepthwiseParams p) {                                               \
    const unsigned thread = blockIdx.x * kDepthwiseThreads + threadIdx.x;                       \
    if (thread < p.threads) Strip<T, lanes, down, across, stride, rows>(p, thread).run();       \
  }
#define KEEL_VARIANT(...) KEEL_TYPED(F32, __VA_ARGS__) KEEL_TYPED(F16, __VA_ARGS__) KEEL_TYPED(BF16, __VA_ARGS__)
KEEL_DEPTHWISE_VARIANTS(KEEL_VARIANT)

}  // namespace keel::cuda
