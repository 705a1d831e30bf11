// What the host passes to the kernel that evicts from window-sized KV caches. A piece is 16 bytes.
#pragma once

#include <cstdint>

#include "base/cache_rules.h"

namespace keel::cuda::attention {

constexpr int kEvictionThreads = 256;
constexpr int kStripPieces = 4;

struct EvictedCache {
  const void* past = nullptr;
  const void* new_rows = nullptr;
  const int* moves = nullptr;
  void* present = nullptr;
};

// The grid is [caches, batch * kv_heads * strips].
struct EvictionParams {
  const uint32_t* halted = nullptr;
  int kv_heads = 0;
  int capacity = 0;
  int tokens = 0;
  int row_pieces = 0;
  EvictedCache caches[kMostEvictedCaches];  // NOLINT(modernize-avoid-c-arrays): device code indexes it
};

}  // namespace keel::cuda::attention
