// What the host passes to the kernels of a mixture of experts; ir/expert_product.h defines what they compute.
//
// A choice is one row of x with one of its experts, and a group is some choices of the same expert. A block multiplies
// a group by some of that expert's rows of weights, which it reads in the pieces, steps and tiles of gemv/params.h. A
// stage is the steps that a warp loads at once, and a chunk the stages whose part of x is in shared memory together.
#pragma once

#include <cstdint>

#include "backends/cuda/kernels/gemv/params.h"
#include "base/swiglu.h"

namespace keel::cuda::experts {

using product::Divisor;

constexpr int kWarps = 4;
constexpr int kThreads = 32 * kWarps;
// Up to this many choices, each block finds its group by itself.
constexpr int kMostUnsorted = 64;
// Rows of x that start half the banks apart are read without conflicts.
constexpr int kRowPadding = 64;

// What a compiled kernel has fixed.
struct Tiling {
  int rows = 0;   // of a group, at most
  int tiles = 0;  // of a warp
  int steps = 0;  // in a stage

  [[nodiscard]] constexpr int columns() const { return tiles * gemv::kTileRows; }
  [[nodiscard]] constexpr int sums_pitch() const { return (kWarps * columns()) + 4; }
};

// Small groups are bound by reading the weights, and large ones by arithmetic.
constexpr Tiling tiling_of(bool on_tensor_cores, bool is_packed, bool has_large_groups) {
  if (has_large_groups) return {.rows = on_tensor_cores ? 64 : 16, .tiles = 2, .steps = is_packed ? 1 : 2};
  return {.rows = on_tensor_cores ? 8 : 4, .tiles = 1, .steps = is_packed && !on_tensor_cores ? 2 : 4};
}

struct Group {
  int expert = 0;
  int rows = 0;  // 0 if it is spare
};

struct Params {
  const void* x = nullptr;
  const int64_t* chosen = nullptr;
  // Null unless the choices were sorted. There are Tiling::rows members for each group.
  const Group* groups = nullptr;
  const int* members = nullptr;
  gemv::Weights weights;  // with a byte for each zero point, if there are any
  const float* bias = nullptr;
  void* y = nullptr;

  int choices = 0;
  Divisor choices_per_row;
  int n = 0;
  int vectors = 0;  // in a row of x
  int pieces = 0;   // in a row of weights
  int blocks = 0;   // in one
  Divisor pieces_per_block;
  bool is_gated = false;
  Swiglu swiglu;

  Divisor blocks_per_group;
  int split_shift = 0;  // log2 of the warps that share rows of weights, and take turns along them
  int stages = 0;
  int buffer_bytes = 0;  // of each of the two chunks
};

constexpr int kSortThreads = 1024;
constexpr int kMostSortedExperts = 8192;

// One block, with an int of shared memory for each expert.
struct SortParams {
  const int64_t* chosen = nullptr;
  Group* groups = nullptr;
  int* members = nullptr;
  int* ranks = nullptr;  // of each choice among its expert's
  int choices = 0, experts = 0;
  int group_count = 0, group_rows = 0;
};

constexpr int kMostRoutedExperts = 1024;

// A block for each token, with a thread for each expert in whole warps.
struct RouteParams {
  const void* scores = nullptr;
  const void* weights = nullptr;
  int64_t* chosen = nullptr;
  float* shares = nullptr;
  int experts = 0, count = 0;
  bool normalises = false;
};

}  // namespace keel::cuda::experts
