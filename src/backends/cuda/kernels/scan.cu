// Running sums and NonZero. Sums are always formed in the same order, so results repeat exactly.
#include "backends/cuda/kernels/selection.cuh"

namespace keel::cuda {
namespace {

// The elements that one thread walks.
class Chunk {
 public:
  __device__ Chunk(const ScanParams& p, uint32_t thread)
      : p_(p), thread_(thread), number_(thread / p.inner % p.chunks) {
    const uint32_t outer = thread / p.inner / p.chunks;
    start_ = (outer * p.length + number_ * p.chunk) * p.inner + thread % p.inner;
    size_ = min(p.chunk, p.length - number_ * p.chunk);
  }

  // The sum of all the chunks before this one.
  template <class T>
  __device__ T earlier() const {
    return number_ == 0 ? 0 : static_cast<const T*>(p_.earlier)[thread_ - p_.inner];
  }

  // Calls `visit(offset, element)` in order. Loads go out in batches, since they cannot pass the visitor's stores.
  template <class T, class Visit>
  __device__ void for_each(Visit visit) const {
    constexpr int kBatch = 16;
    for (uint32_t first = 0; first < size_; first += kBatch) {
      T batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = static_cast<const T*>(p_.x)[offset(min(first + i, size_ - 1))];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < size_) visit(offset(first + i), batch[i]);
      }
    }
  }

 private:
  __device__ uint32_t offset(uint32_t step) const { return start_ + step * p_.inner; }

  const ScanParams& p_;
  uint32_t thread_, number_, start_, size_;
};

template <class T>
__device__ void total(const ScanParams& p, uint32_t thread) {
  T sum = 0;
  Chunk(p, thread).for_each<T>([&](uint32_t, T x) { sum += x; });
  static_cast<T*>(p.y)[thread] = sum;
}

template <class T>
__device__ void scan(const ScanParams& p, uint32_t thread) {
  const Chunk chunk(p, thread);
  T sum = chunk.earlier<T>();
  chunk.for_each<T>([&](uint32_t offset, T x) { static_cast<T*>(p.y)[offset] = sum += x; });
}

template <class T>
__device__ void scan_line(const ScanParams& p) {
  __shared__ T of_warps[kSelectionThreads / 32];
  const bool has_chunk = threadIdx.x < p.chunks;
  const Chunk chunk(p, blockIdx.x * p.chunks + min(threadIdx.x, p.chunks - 1));
  const int lane = threadIdx.x % 32;
  begin_kernel();
  T through = 0;
  if (has_chunk) chunk.for_each<T>([&](uint32_t, T x) { through += x; });
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T before = __shfl_up_sync(~0U, through, distance);
    if (lane >= distance) through += before;
  }
  if (lane == 31) of_warps[threadIdx.x / 32] = through;
  const T in_warp = __shfl_up_sync(~0U, through, 1);
  __syncthreads();
  T sum = 0;
  for (uint32_t warp = 0; warp < threadIdx.x / 32; ++warp) sum += of_warps[warp];
  if (lane > 0) sum += in_warp;
  if (has_chunk) chunk.for_each<T>([&](uint32_t offset, T x) { static_cast<T*>(p.y)[offset] = sum += x; });
}

__device__ void count_true(const ScanParams& p, uint32_t thread) {
  uint32_t count = 0;
  Chunk(p, thread).for_each<uint8_t>([&](uint32_t, uint8_t x) { count += x != 0; });
  static_cast<uint32_t*>(p.y)[thread] = count;
}

__device__ void nonzero(const ScanParams& p, uint32_t thread) {
  const Chunk chunk(p, thread);
  auto next = chunk.earlier<uint32_t>();
  chunk.for_each<uint8_t>([&](uint32_t offset, uint8_t x) {
    if (x != 0) static_cast<int64_t*>(p.y)[next++] = offset;
  });
  if (thread == p.threads - 1) *p.count = next;
}

}  // namespace

#define KEEL_TYPED(name, T)                                   \
  KEEL_FLAT_KERNEL(chunk_totals_##name, ScanParams, total<T>) \
  KEEL_FLAT_KERNEL(chunk_scan_##name, ScanParams, scan<T>)    \
  extern "C" __global__ void line_scan_##name(ScanParams p) { scan_line<T>(p); }
KEEL_TYPED(F32, float)
KEEL_TYPED(F64, double)
// Unsigned, so that sums wrap.
KEEL_TYPED(I32, uint32_t)
KEEL_TYPED(I64, uint64_t)
KEEL_FLAT_KERNEL(chunk_totals_Bool, ScanParams, count_true)
KEEL_FLAT_KERNEL(chunk_nonzero, ScanParams, nonzero)

}  // namespace keel::cuda
