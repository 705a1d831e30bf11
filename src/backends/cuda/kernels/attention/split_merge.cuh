// How attention that splits the keys puts its partial results together. A warp takes one row.
#pragma once

#include "backends/cuda/kernels/attention/split_tiles.cuh"

namespace keel::cuda::attention {

// The rows of a block. Those of a key-value head are [query, head of the group].
struct RowTile {
  int batch, kv_head, index, first, rows;

  KEEL_DEVICE RowTile(const SplitParams& params, int number) {
    const auto [all_heads, tile] = divide(number, params.tiles);
    const auto [sample, head] = divide(all_heads, params.kv_heads);
    batch = sample, kv_head = head, index = tile;
    first = tile * params.tile_rows;
    rows = min(params.tile_rows, params.common.queries * params.common.group.value - first);
  }

  struct Row {
    int query, head;
  };

  // The last row stands in for those after it.
  KEEL_DEVICE Row row(const Params& params, int number) const {
    const auto [query, member] = divide(first + min(number, rows - 1), params.group);
    return {query, kv_head * params.group.value + member};
  }
};

constexpr int kMostRecords = 8;
static_assert(kMaxWarps <= kMostRecords && kMaxClusterParts <= kMostRecords);

// A row's result over some of the keys. A lane holds two columns of each panel of 64.
template <int kDepth>
struct Partial {
  float greatest = -INFINITY;
  float total = 0;
  float2 sums[kDepth / 64] = {};

  // Takes in up to kMostRecords consecutive records, which are loaded together.
  KEEL_DEVICE void add(const float* records, int count, float exponent) {
    const auto pair = [&](int i, int offset) {
      return *reinterpret_cast<const float2*>(records + i * record_floats(kDepth) + offset);
    };
    float2 headers[kMostRecords];
    float top = greatest;
#pragma unroll
    for (int i = 0; i < kMostRecords; ++i) {
      headers[i] = i < count ? pair(i, 0) : float2{-INFINITY, 0};
      top = fmaxf(top, headers[i].x);
    }
    float2 others[kMostRecords][kDepth / 64];
#pragma unroll
    for (int i = 0; i < kMostRecords * kDepth / 64; ++i)
      others[i % 8][i / 8] = i % 8 < count ? pair(i % 8, column(i / 8) + kRecordHeader) : float2{};

    const float shrink = rescaling(greatest, top, exponent);
    total *= shrink;
#pragma unroll
    for (float2& sum : sums)
      sum = {scaled(sum.x, for_values(shrink, greatest)), scaled(sum.y, for_values(shrink, greatest))};
    greatest = top;
#pragma unroll
    for (int i = 0; i < kMostRecords; ++i) {
      const float factor = rescaling(headers[i].x, top, exponent);
      // A mask, since a condition would become a branch around the loads.
      const uint32_t kept = (factor == 0) & (headers[i].x <= kHidingBias) ? 0 : ~0U;
      total = fmaf(headers[i].y, factor, total);
#pragma unroll
      for (int panel = 0; panel < kDepth / 64; ++panel) {
        const auto read = [&](float value) { return __uint_as_float(__float_as_uint(value) & kept); };
        const float2 other = others[i][panel];
        sums[panel] = {fmaf(read(other.x), factor, sums[panel].x), fmaf(read(other.y), factor, sums[panel].y)};
      }
    }
  }

  // Calls `put(offset, pair)` for this lane's floats of the record.
  template <class Put>
  KEEL_DEVICE void write(const Put& put) const {
    if (threadIdx.x % 32 == 0) put(0, float2{greatest, total});
#pragma unroll
    for (int panel = 0; panel < kDepth / 64; ++panel) put(kRecordHeader + column(panel), sums[panel]);
  }

  KEEL_DEVICE static int column(int panel) { return 64 * panel + threadIdx.x % 32 * 2; }
};

template <class T, int kDepth>
class RowResult {
 public:
  KEEL_DEVICE RowResult(const Params& params, const RowTile& tile, int row) : params_(params) {
    const auto [query, head] = tile.row(params, row);
    head_ = head;
    y_ = static_cast<T*>(params.y) +
         ((tile.batch * params.queries + query) * params.heads.value + head) * params.value_depth;
  }

  // What the last merge begins with.
  KEEL_DEVICE Partial<kDepth> start() const {
    return params_.sinks != nullptr ? Partial<kDepth>{params_.sinks[head_], 1} : Partial<kDepth>{};
  }

  KEEL_DEVICE void store(const Partial<kDepth>& partial) const {
    const bool is_zero = partial.total == 0 ? params_.zeroed != ZeroedQueries::None || params_.keys == 0
                                            : isnan(partial.total) && params_.zeroed == ZeroedQueries::Undefined;
    const float factor = __fdividef(1, partial.total);
#pragma unroll
    for (int panel = 0; panel < kDepth / 64; ++panel) {
      const float2 pair = is_zero ? float2{} : float2{partial.sums[panel].x * factor, partial.sums[panel].y * factor};
      if (partial.column(panel) >= params_.value_depth) continue;
      if constexpr (sizeof(T) == 4) {
        *reinterpret_cast<float2*>(y_ + partial.column(panel)) = pair;
      } else {
        *reinterpret_cast<uint32_t*>(y_ + partial.column(panel)) = pack<T>(pair.x, pair.y);
      }
    }
  }

 private:
  const Params& params_;
  T* y_;
  int head_;
};

// The shared memory of a cluster's first block, to which all its blocks send their records. It begins with a barrier
// that counts the bytes, which spares the senders a fence. The host makes clusters only on Hopper.
struct Inbox {
  char* memory;

  KEEL_DEVICE const float* records() const { return reinterpret_cast<const float*>(memory + kInboxHeaderBytes); }

#if __CUDA_ARCH__ == 900
  // Every thread of the cluster calls it.
  KEEL_DEVICE void open(int bytes) const {
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1;"
          "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
          "fence.mbarrier_init.release.cluster;" ::"r"(barrier()),
          "r"(bytes)
          : "memory");
    }
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  }

  KEEL_DEVICE void send(int offset, float2 pair) const {
    uint32_t remote;
    asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(remote) : "r"(barrier()));
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
                     remote + kInboxHeaderBytes + 4 * offset),
                 "f"(pair.x), "f"(pair.y), "r"(remote)
                 : "memory");
  }

  KEEL_DEVICE void wait() const {
    for (uint32_t is_full = 0; is_full == 0;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                   : "=r"(is_full)
                   : "r"(barrier())
                   : "memory");
    }
  }

  KEEL_DEVICE uint32_t barrier() const { return __cvta_generic_to_shared(memory); }
#else
  KEEL_DEVICE void open(int /*bytes*/) const { __trap(); }
  KEEL_DEVICE void send(int /*offset*/, float2 /*pair*/) const {}
  KEEL_DEVICE void wait() const {}
#endif
};

}  // namespace keel::cuda::attention
