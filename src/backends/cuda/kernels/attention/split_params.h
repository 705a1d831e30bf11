// What the host passes to the kernels that update a KV cache, and to attention that splits the keys.
#pragma once

#include "backends/cuda/kernels/attention/params.h"
#include "base/cache_rules.h"

// Calls X(type, depth) for each kernel. A kernel takes any smaller depth that is a multiple of 8.
#define KEEL_SPLIT_DEPTHS(X, type) X(type, 64) X(type, 128) X(type, 256)

namespace keel::cuda::attention {

constexpr int kTileRows = 8;   // queries of one key-value head that a warp takes
constexpr int kTileKeys = 16;  // keys that a warp takes at a time
constexpr int kMaxClusterParts = 8;
constexpr int kUpdateWarps = 8;
constexpr int kRunHeads = 4;  // of one token, which a warp of the update takes together

struct Cache {
  const char* past = nullptr;
  char* present = nullptr;
  const float* scales = nullptr;
  int row_bytes = 0;  // a multiple of 16
  CacheCoding coding = CacheCoding::Plain;
};

// The operands of ir/cached_attention.h. Attention without a cache sets only q and the depth.
struct CacheStep {
  Operand q, k, v;
  Cache caches[2];  // NOLINT(modernize-avoid-c-arrays): the keys and the values, for device code
  const int* last = nullptr;
  const int* query_lengths = nullptr;
  const int* beams = nullptr;
  const void* cosines = nullptr;
  const void* sines = nullptr;
  const int64_t* positions = nullptr;
  const void* query_norm = nullptr;
  const void* key_norm = nullptr;
  uint64_t fault = 0;       // an address
  uint32_t bad_length = 0;  // the codes of the faults
  uint32_t bad_position = 0;
  uint32_t bad_beam = 0;
  CacheLimits limits;
  product::Divisor beam_count;
  int beams_width = 0;
  int stacked_heads = 0;  // of the keys, if the values follow them in one buffer
  int kv_heads = 0;
  int depth = 0;
  int capacity = 0;
  int rows = 0;  // of a present
  int table_rows = 0;
  int pairs = 0;
  float query_epsilon = 0;
  float key_epsilon = 0;
  bool interleaved = false;
  bool keeps_tail = false;
  bool gives_new_rows = false;
};

struct UpdateParams {
  CacheStep step;
  void* queries = nullptr;  // [batch, tokens, heads, depth]
  int* lengths = nullptr;   // as operation::Attention takes them
  // Optional: the keys and then the values in use, decoded, each [batch, kv_heads, staged_rows, depth].
  void* staged = nullptr;
  int staged_rows = 0;
  int batch = 0;
  int heads = 0;
  product::Divisor runs, blocks;  // of a token, and of a sample
};

// For a kernel that attends over a prompt and also does all that `update_cache` would; see prompt_step.cuh.
struct PromptParams {
  CacheStep step;
  int* lengths = nullptr;        // where the attention reads them
  uint32_t* counters = nullptr;  // CudaStream::counters()
  product::Divisor parts;        // the jobs for each head of the cache
  int jobs = 0;                  // 0 if the attention is all that the kernel does
};

// The floats of one row's partial result: its greatest score, its total weight, padding, and its weighted values.
constexpr int kRecordHeader = 4;
constexpr int record_floats(int depth) { return kRecordHeader + depth; }
constexpr int kInboxHeaderBytes = 16;

// The padding puts neighbouring rows of queries into different banks of shared memory.
constexpr int query_row_bytes(int depth) { return (4 * depth) + 64; }

// That fit a multiprocessor, with kMaxWarps each. A kernel that spilled registers would take 2 us longer to start.
constexpr int resident_split_blocks(bool uses_mma, int depth) { return uses_mma && depth <= 64 ? 2 : 1; }

// The grid is [batch, kv heads, tiles of rows, parts of the keys].
struct SplitParams {
  Params common;  // with a cache, k and v are the past, or for a prompt the present
  PromptParams cache;
  product::Divisor kv_heads, tiles, parts;
  int tile_rows = 0;          // at most kTileRows for each group of warps
  int group_bits = 0;         // a block has 2 ^ group_bits groups of warps, each with rows of its own
  int inbox_bytes = 0;        // of shared memory, if the parts are a cluster
  float* partials = nullptr;  // [batch, kv heads, tiles, tile_rows, parts] records, if a second kernel merges the parts
  // How many of its tiles a warp prefetches at the start, 0 to 2. With 2 it goes on to stay that far ahead.
  int lookahead = 0;
};

}  // namespace keel::cuda::attention
