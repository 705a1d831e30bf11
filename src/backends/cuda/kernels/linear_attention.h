// What the host passes to the kernels of ir/linear_attention.h.
#pragma once

#include <cstdint>

namespace keel::cuda::linear {

// A block keeps this many columns of one head's state in registers, each spread over a few lanes.
constexpr int kColumns = 32;
constexpr int kColumnLanes = 8;
constexpr int kThreads = kColumns * kColumnLanes;
// The kernels pad keys to a power of two in this range.
constexpr int kLeastDepth = 64;
constexpr int kMostDepth = 256;

enum class Real : std::uint8_t { Single, Half, Brain };

// An operand that begins [batch, token, head], with strides in elements. Its data is null if it is absent.
struct Terms {
  const void* data = nullptr;
  Real type = Real::Single;
  int batch_stride = 0, token_stride = 0, head_stride = 0;
  int heads = 1;
};

// What shared memory holds of each token, as offsets in floats. The keys come first.
struct TokenLayout {
  int queries = 0, decays = 0, values = 0, rate = 0;
  int size = 0;
};

// Shared memory holds the block's part of the state on its way in and out, and then some tokens.
struct RecurrenceParams {
  Terms queries, keys, values, decay, rate;
  const void* state = nullptr;
  void* next_state = nullptr;
  void* y = nullptr;  // of the values' type
  Real state_type = Real::Single;
  bool has_keys_last = false;
  bool decays_by_element = false;
  int tokens = 0, key_depth = 0, value_depth = 0;
  int readers = 0;  // the queries of each state
  int strips = 0;   // the blocks of each state
  float scale = 1;
  TokenLayout layout;
  int staged_tokens = 0;
};

constexpr int state_floats(int depth) { return kColumns * (depth + 1); }

constexpr int kConvThreads = 128;

// A thread takes one channel of a run of tokens. Runs are at least as long as the history, so only the first reads it.
struct ConvParams {
  const void* x = nullptr;
  const void* weights = nullptr;
  const void* bias = nullptr;
  const void* past = nullptr;
  void* y = nullptr;
  void* present = nullptr;
  int threads = 0;
  int tokens = 0, channels = 0, taps = 0, dilation = 0;
  int run = 0, runs = 0;
  int batch_stride = 0, token_stride = 0;      // of x
  int channel_stride = 0, history_stride = 0;  // of the state
  bool has_silu = false;
};

}  // namespace keel::cuda::linear
