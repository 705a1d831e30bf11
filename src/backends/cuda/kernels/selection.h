// The parameters of the kernels for sorting, scans, NonZero, scatters and NMS. Typed kernels end in F32, F64, I32 or
// I64. Unless a struct says otherwise, the launch is flat: kSelectionThreads a block, over `threads` in all.
#pragma once

#include <cstdint>

#include "base/scalar_ops.h"

namespace keel::cuda {

constexpr int kSelectionThreads = 256;

// A key as an unsigned number in the wanted order, and the column that it came from.
struct alignas(16) SortItem {
  uint64_t rank;
  uint32_t column;
};

constexpr int kSortTile = 1024;

constexpr int kCountedKeys = 8;

// sort_counting_TYPE writes `order` alone, with a block of kSelectionThreads for each kCountedKeys keys of a row.
// sort_tiles_TYPE sorts runs of `run` columns, a power of two, with a block of kSortTile / 2 threads for each tile.
// sort_merge joins neighbouring runs, with a thread for each key. Both write `order` if `to` is null.
//
// These two write only the first `keep` of a row's order. sort_picking_TYPE has a warp for each row. sort_best_TYPE,
// or sort_best_items after it, is launched as sort_tiles and writes the first `keep` items of each run side by side.
struct SortParams {
  const void* from = nullptr;  // keys, or the items of the pass before
  SortItem* to = nullptr;
  int64_t* order = nullptr;
  uint32_t threads = 0;
  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t run = 0;
  uint32_t keep = 0;
  uint32_t order_columns = 0;  // the length of a row of `order`, where only some are kept
  bool descending = false;
};

// A thread walks one chunk of the middle axis of x[outer, length, inner]. chunk_totals_TYPE (and _Bool, which counts
// into I32) writes y[outer, chunks, inner]. chunk_scan_TYPE writes running sums that go on from `earlier`, the running
// sums of those totals; chunk_nonzero writes the positions of true elements instead, and their count. Where
// `inner` is 1, line_scan_TYPE does it all, with a block for each line and whole warps for its chunks.
struct ScanParams {
  const void* x = nullptr;
  void* y = nullptr;
  const void* earlier = nullptr;
  int64_t* count = nullptr;
  uint32_t threads = 0;
  uint32_t length = 0;
  uint32_t inner = 0;
  uint32_t chunk = 0;
  uint32_t chunks = 0;
};

// scatter_claim, with a thread for each update, leaves in `claims` 1 + the last update of each row; scatter_replace
// then builds y with a thread for each of its units. scatter_combine_TYPE has a thread for each element of the updates,
// whose `order` sorts their indices.
//
// In place, only the claims of the updated rows are used. scatter_prepare, with a thread for each update, clears those
// if there are claims, and copies the stream's fault to `halted`. scatter_update then takes the place of
// scatter_replace, with a thread for each unit of the updates. For a few updates scatter_few does all that, with those
// threads.
struct ScatterParams {
  const void* data = nullptr;
  const int64_t* indices = nullptr;
  const void* updates = nullptr;
  void* y = nullptr;
  uint32_t* claims = nullptr;
  const int64_t* order = nullptr;
  const uint32_t* fault = nullptr;
  uint32_t* halted = nullptr;  // null unless y is the data
  uint32_t threads = 0;
  uint32_t rows = 0;
  uint32_t units = 0;  // in a row
  uint32_t unit_bytes = 0;
  uint32_t update_count = 0;
  ReduceOp combine = ReduceOp::Sum;
};

// Adds float32 updates in fixed point, where their order does not matter. Each element of y has a scale of its own,
// which its largest update decides. scatter_sum_clear and scatter_sum_finish have a thread for each element of y, and
// run before and after scatter_sum_scale and scatter_sum_add, which have one for each element of the updates.
struct ScatterSumParams : ScatterParams {
  uint32_t* largest = nullptr;  // the bits of a magnitude
  unsigned long long* sums = nullptr;
  int bits = 0;  // of each term
};

constexpr int kNmsThreads = 512;

// nms has a block of kNmsThreads for each row.
struct NmsParams {
  const void* boxes = nullptr;
  const uint8_t* candidates = nullptr;
  const float* threshold = nullptr;
  uint8_t* kept = nullptr;
  void* kept_boxes = nullptr;  // scratch for [rows, limit] boxes
  uint32_t count = 0;
  uint32_t limit = 0;
};

}  // namespace keel::cuda
