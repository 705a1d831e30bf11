// What the host passes to the attention kernels. Strides count elements.
#pragma once

#include <cstdint>

#include "backends/cuda/kernels/product/params.h"
#include "base/attention_rules.h"

// Calls X(type, depth) for each kernel. A kernel takes any smaller depth that is a multiple of 8.
#define KEEL_ATTENTION_DEPTHS(X, type) X(type, 32) X(type, 64) X(type, 96) X(type, 128)

#define KEEL_HOPPER_ATTENTION_DEPTHS(X, type) X(type, 32) X(type, 64) X(type, 128)
#define KEEL_FLOAT_ATTENTION_DEPTHS KEEL_HOPPER_ATTENTION_DEPTHS

// The general kernels also take windows, lengths, a softcap and sinks, whose mere presence slows a kernel by 5 to 10%.
// The second list is for 16-bit types from sm_80 on.
#define KEEL_GENERAL_ATTENTION_DEPTHS(X, type) X(type, 64) X(type, 128)
#define KEEL_DEEP_ATTENTION_DEPTHS(X, type) KEEL_GENERAL_ATTENTION_DEPTHS(X, type) X(type, 256)

namespace keel::cuda::attention {

constexpr int kWarpQueries = 16;
constexpr int kMaxWarps = 8;
constexpr int kBlockKeys = 64;
constexpr int kFloatKeys = 32;  // how many of a block the float32 kernels take at a time

// The padding spreads the rows of a matrix over the banks of shared memory.
constexpr int row_bytes(int depth) { return (2 * depth) + 16; }

// Two stages of deeper keys and values would not fit the smaller cards, nor their queries the registers.
constexpr bool is_deep(int depth) { return depth > 128; }

constexpr int kMaxStages = 4;
constexpr int kBarrierBytes = 1024;

// On Hopper, for a warpgroup's queries and later its results.
constexpr int warpgroup_bytes(int depth) { return 4 * kWarpQueries * row_bytes(depth); }

struct Operand {
  const void* data = nullptr;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t head_stride = 0;
};

// The bias masks all the keys before `first` and from `end` on, and is 0 for those before `plain`.
struct alignas(16) KeyRange {
  int first, plain, end;
};

constexpr int kRangeWarps = 4;

struct Params {
  Operand q, k, v, bias;
  void* y = nullptr;
  KeyRange* ranges = nullptr;    // optional, for each row of a bias that all heads share
  const float* sinks = nullptr;  // optional
  const int* lengths = nullptr;  // optional
  product::Divisor heads, group, query_tiles;
  KeyWindow window;
  int64_t first_position = 0;
  int queries = 0;
  int keys = 0;
  int depth = 0;
  int value_depth = 0;
  // A key weighs 2 ^ (exponent * (scale * q . k + bias)). Without a bias the exponent can do all the scaling.
  float scale = 1;
  float exponent = 1;
  float cap_scale = 0;  // unless it is 0, tanh(cap_scale * q . k) takes the place of q . k
  bool hides = false;   // there is a window, or there are lengths
  ZeroedQueries zeroed = ZeroedQueries::None;
};

// The maps are [depth, rows, heads, batch]; a transfer moves 64 rows of up to 64 elements.
struct HopperParams {
  product::TensorMap q, k, v;
  int stages = 0;
  Params common;
};

}  // namespace keel::cuda::attention
