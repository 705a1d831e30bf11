// A stable sort of each row: a bitonic network within tiles, then merges that place each item by its rank in the
// neighbouring run. A few keys are quicker placed by counting those before them. The column breaks ties, so no two
// items are equal. If only the first few are wanted, a warp picks them one by one, or else the best of each tile go on
// to a further round.
#include <type_traits>

#include "backends/cuda/kernels/selection.cuh"

namespace keel::cuda {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

template <class T>
__device__ uint64_t rank_of(T key) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(key) ^ kSignBit;
  } else {
    if (key != key) return ~uint64_t{0};
    const auto bits = static_cast<uint64_t>(key == 0 ? 0 : __double_as_longlong(key));
    return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
  }
}

__device__ bool precedes(const SortItem& a, const SortItem& b) {
  return (a.rank < b.rank) | ((a.rank == b.rank) & (a.column < b.column));
}

template <class T>
__device__ SortItem item_at(const SortParams& p, uint32_t row, uint32_t column) {
  const T key = static_cast<const T*>(p.from)[row * p.columns + column];
  if constexpr (std::is_same_v<T, SortItem>) {
    return key;
  } else {
    return {p.descending ? ~rank_of(key) : rank_of(key), column};
  }
}

// It sorts after every real item.
__device__ SortItem padding() { return {~uint64_t{0}, ~0U}; }

__device__ SortItem from_other_lane(const SortItem& item, int mask) {
  return {__shfl_xor_sync(~0U, item.rank, mask), __shfl_xor_sync(~0U, item.column, mask)};
}

template <class T>
__device__ void sort_picking(const SortParams& p) {
  const uint32_t row = blockIdx.x * (kSelectionThreads / 32) + threadIdx.x / 32;
  begin_kernel();
  if (row >= p.rows) return;
  SortItem last{};
  for (uint32_t place = 0; place < p.keep; ++place) {
    SortItem best = padding();
#pragma unroll 4
    for (uint32_t column = threadIdx.x % 32; column < p.columns; column += 32) {
      const SortItem item = item_at<T>(p, row, column);
      if (((place == 0) | precedes(last, item)) & precedes(item, best)) best = item;
    }
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) {
      const SortItem other = from_other_lane(best, distance);
      if (precedes(other, best)) best = other;
    }
    if (threadIdx.x % 32 == 0) p.order[row * p.order_columns + place] = best.column;
    last = best;
  }
}

template <class T>
__device__ void sort_counting(const SortParams& p) {
  __shared__ uint32_t places[kCountedKeys];
  const uint32_t row = blockIdx.x % p.rows;
  const uint32_t first = blockIdx.x / p.rows * kCountedKeys;
  if (threadIdx.x < kCountedKeys) places[threadIdx.x] = 0;
  __syncthreads();
  begin_kernel();
  SortItem own[kCountedKeys];
#pragma unroll
  for (int i = 0; i < kCountedKeys; ++i) own[i] = item_at<T>(p, row, min(first + i, p.columns - 1));
  uint32_t counts[kCountedKeys] = {};
#pragma unroll 4
  for (uint32_t column = threadIdx.x; column < p.columns; column += kSelectionThreads) {
    const SortItem other = item_at<T>(p, row, column);
#pragma unroll
    for (int i = 0; i < kCountedKeys; ++i) counts[i] += precedes(other, own[i]) ? 1 : 0;
  }
#pragma unroll
  for (int i = 0; i < kCountedKeys; ++i) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) counts[i] += __shfl_xor_sync(~0U, counts[i], distance);
    if (threadIdx.x % 32 == 0) atomicAdd(places + i, counts[i]);
  }
  __syncthreads();
  if (threadIdx.x < kCountedKeys && first + threadIdx.x < p.columns)
    p.order[row * p.columns + places[threadIdx.x]] = first + threadIdx.x;
}

__device__ void put(const SortParams& p, uint32_t position, const SortItem& item) {
  if (p.to != nullptr) {
    p.to[position] = item;
  } else {
    p.order[position] = item.column;
  }
}

// Rows are padded to whole runs with items that sort last. A tile holds several runs if they are short.
template <class T, bool kKeepsBest>
__device__ void sort_tiles(const SortParams& p) {
  __shared__ uint64_t ranks[kSortTile];
  __shared__ uint32_t columns[kSortTile];
  const uint32_t runs_per_row = (p.columns + p.run - 1) / p.run;
  const auto run_of = [&](uint32_t slot) { return blockIdx.x * (kSortTile / p.run) + slot / p.run; };
  const auto row_of = [&](uint32_t slot) { return run_of(slot) / runs_per_row; };
  const auto column_of = [&](uint32_t slot) { return run_of(slot) % runs_per_row * p.run + slot % p.run; };
  const auto is_real = [&](uint32_t slot) { return row_of(slot) < p.rows && column_of(slot) < p.columns; };

  begin_kernel();
  const uint32_t slots[2] = {threadIdx.x, threadIdx.x + kSortTile / 2};
  SortItem items[2];
#pragma unroll
  for (int i = 0; i < 2; ++i)
    items[i] = is_real(slots[i]) ? item_at<T>(p, row_of(slots[i]), column_of(slots[i])) : padding();
  for (uint32_t half = 1; half < p.run; half *= 2) {
    for (uint32_t distance = half; distance > 0; distance /= 2) {
      // Mirroring the first step lets every comparison run in the same direction.
      const uint32_t mask = distance == half ? 2 * half - 1 : distance;
      SortItem others[2];
      if (mask < 32) {
#pragma unroll
        for (int i = 0; i < 2; ++i) others[i] = from_other_lane(items[i], mask);
      } else {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          ranks[slots[i]] = items[i].rank;
          columns[slots[i]] = items[i].column;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 2; ++i) others[i] = {ranks[slots[i] ^ mask], columns[slots[i] ^ mask]};
        __syncthreads();
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (precedes(others[i], items[i]) == ((slots[i] & distance) == 0)) items[i] = others[i];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const uint32_t slot = slots[i];
    if constexpr (kKeepsBest) {
      const uint32_t first = p.to != nullptr ? run_of(slot) * p.keep : row_of(slot) * p.order_columns;
      if (row_of(slot) < p.rows && slot % p.run < p.keep) put(p, first + slot % p.run, items[i]);
    } else if (is_real(slot)) {
      put(p, row_of(slot) * p.columns + column_of(slot), items[i]);
    }
  }
}

__device__ void merge(const SortParams& p, uint32_t thread) {
  const uint32_t column = thread % p.columns;
  const SortItem* row = static_cast<const SortItem*>(p.from) + (thread - column);
  const SortItem item = row[column];
  const uint32_t own = column & ~(p.run - 1);
  const uint32_t other = own ^ p.run;
  uint32_t low = other;
  for (uint32_t high = min(other + p.run, p.columns); low < high;) {
    const uint32_t middle = low + (high - low) / 2;
    if (precedes(row[middle], item)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  put(p, thread - own + min(own, other) + (low - other), item);
}

}  // namespace

#define KEEL_TYPED(name, T)                                                               \
  extern "C" __global__ void sort_counting_##name(SortParams p) { sort_counting<T>(p); }  \
  extern "C" __global__ void sort_tiles_##name(SortParams p) { sort_tiles<T, false>(p); } \
  extern "C" __global__ void sort_best_##name(SortParams p) { sort_tiles<T, true>(p); }   \
  extern "C" __global__ void sort_picking_##name(SortParams p) { sort_picking<T>(p); }
KEEL_ARITHMETIC_TYPES(KEEL_TYPED)
extern "C" __global__ void sort_best_items(SortParams p) { sort_tiles<SortItem, true>(p); }
KEEL_FLAT_KERNEL(sort_merge, SortParams, merge)

}  // namespace keel::cuda
