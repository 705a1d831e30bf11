// CacheEviction of ir/cached_attention.h. A block takes a strip of columns of one head, and goes down its rows, so it
// reads each before it writes over it.
#include "backends/cuda/kernels/attention/eviction_params.h"
#include "backends/cuda/kernels/launch_order.cuh"

namespace keel::cuda::attention {

// The fault lies in host memory, so only one thread reads it.
extern "C" __global__ void copy_fault(const uint32_t* fault, uint32_t* halted) {
  begin_kernel();
  *halted = *static_cast<const volatile uint32_t*>(fault);
}

extern "C" __global__ void __launch_bounds__(kEvictionThreads) evict_rows(const EvictionParams params) {
  constexpr int kTogether = 8;
  constexpr int kRows = kEvictionThreads / kStripPieces;
  const EvictedCache& cache = params.caches[blockIdx.y];
  const int strips = (params.row_pieces + kStripPieces - 1) / kStripPieces;
  const int64_t head = blockIdx.x / strips;
  const int column = blockIdx.x % strips * kStripPieces + threadIdx.x % kStripPieces;
  const auto* past = static_cast<const uint4*>(cache.past) + head * params.capacity * params.row_pieces + column;
  const auto* added = static_cast<const uint4*>(cache.new_rows) + head * params.tokens * params.row_pieces + column;
  auto* present = static_cast<uint4*>(cache.present) + head * params.capacity * params.row_pieces + column;
  begin_kernel();
  const auto [before, count, dropped] =
      CacheMove::within(cache.moves + head / params.kv_heads * 3, params.capacity, params.tokens);
  if (*params.halted != 0) return;

  const bool is_in_place = past == present;
  const int end = is_in_place ? min(before + count - dropped, params.capacity) : params.capacity;
  for (int first = is_in_place && dropped == 0 ? before : 0; first < end; first += kTogether * kRows) {
    const auto row_of = [&](int i) -> int { return first + i * kRows + threadIdx.x / kStripPieces; };
    const auto exists = [&](int i) { return row_of(i) < end && column < params.row_pieces; };
    uint4 pieces[kTogether] = {};
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int source = row_of(i) + dropped;
      if (exists(i) && source < before + count)
        pieces[i] =
            *(source < before ? past + source * params.row_pieces : added + (source - before) * params.row_pieces);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (exists(i)) present[row_of(i) * params.row_pieces] = pieces[i];
    }
  }
}

}  // namespace keel::cuda::attention
