// The steps of ir/cached_attention.h that precede attention, inside the kernel that attends over a prompt. The cache is
// plain, and the pairs of the rotation are a multiple of 8.
//
// Each block normalises and rotates its own queries. All blocks need the new keys and values, so writing those is cut
// into jobs, which running blocks take from a counter before they wait for all to be done. A block never waits while it
// holds a job, so there is no deadlock however few blocks fit the GPU.
#pragma once

#include "backends/cuda/kernels/attention/cache_step.cuh"

namespace keel::cuda::attention {

// A warp has this many loads of a vector in flight.
constexpr int kRowPasses = 4;

// Eight neighbouring elements, as they are stored.
template <class T>
struct alignas(16) Octet {
  Quad<T> quads[2];

  KEEL_DEVICE static Octet at(const void* array, int64_t index) {
    return *reinterpret_cast<const Octet*>(static_cast<const T*>(array) + index);
  }
  KEEL_DEVICE void read(float (&to)[8]) const {
    const float4 low = widen<T>(quads[0]);
    const float4 high = widen<T>(quads[1]);
    to[0] = low.x, to[1] = low.y, to[2] = low.z, to[3] = low.w;
    to[4] = high.x, to[5] = high.y, to[6] = high.z, to[7] = high.w;
  }
};

// NewVector for kPasses * 256 / kDepth tokens from `first.token` on, with eight elements to a lane. The whole warp
// calls it. `put(token, column, octet)` gets them all, with zeros past the depth and past the last token.
template <class T, int kDepth, int kPasses, class Put>
KEEL_DEVICE void prepare_rows(const CacheStep& step, const VectorPlace& first, int before, const Put& put) {
  constexpr int kLanes = kDepth / 8;
  const int lane = threadIdx.x % 32;
  const int column = lane % kLanes * 8;
  const bool is_query = first.which == Vector::Query;
  const bool is_value = first.which == Vector::Value;
  const Operand operand = is_query ? step.q : is_value ? step.v : step.k;
  const void* norm = is_query ? step.query_norm : is_value ? nullptr : step.key_norm;
  const int pairs = is_value ? 0 : step.pairs;
  const bool turns = column < 2 * pairs;
  const bool is_second = column >= pairs;
  const auto token_of = [&](int pass) { return first.token + pass * (32 / kLanes) + lane / kLanes; };

  // Interleaved pairs use half of the table's eight.
  const int table_column = step.interleaved ? column / 16 * 8 : is_second ? column - pairs : column;
  Octet<T> own[kPasses] = {}, cosines[kPasses] = {}, sines[kPasses] = {}, weights = {};
  if (norm != nullptr && column < step.depth) weights = Octet<T>::at(norm, column);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int token = token_of(pass);
    if (token < step.limits.tokens && column < step.depth)
      own[pass] = Octet<T>::at(head_of<T>(operand, first.batch, first.head), token * operand.row_stride + column);
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int token = token_of(pass);
    if (token >= step.limits.tokens || !turns) continue;
    const int64_t position =
        step.positions != nullptr ? step.positions[first.batch * step.limits.tokens + token] : before + token;
    if (position < 0 || position >= step.table_rows) {
      report(step, step.bad_position);
      continue;
    }
    cosines[pass] = Octet<T>::at(step.cosines, position * pairs + table_column);
    sines[pass] = Octet<T>::at(step.sines, position * pairs + table_column);
  }

#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    float x[8];
    own[pass].read(x);
    if (norm != nullptr) {
      float squares = 0;
#pragma unroll
      for (const float element : x) squares = fmaf(element, element, squares);
#pragma unroll
      for (int distance = kLanes / 2; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0U, squares, distance);
      const float factor = rsqrtf(__fdividef(squares, step.depth) + (is_query ? step.query_epsilon : step.key_epsilon));
      float weight[8];
      weights.read(weight);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        x[i] = column < step.depth && token_of(pass) < step.limits.tokens ? x[i] * weight[i] * factor : 0;
    }
    if (pairs > 0) {
      float cosine[8], sine[8], turned[8];
      cosines[pass].read(cosine);
      sines[pass].read(sine);
      if (step.interleaved) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const auto of = [&](const float (&table)[8]) { return column % 16 == 0 ? table[i / 2] : table[4 + i / 2]; };
          turned[i] = fmaf(x[i], of(cosine), (i % 2 == 0 ? -x[i ^ 1] : x[i ^ 1]) * of(sine));
        }
      } else {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const float other = __shfl_sync(~0U, x[i], is_second ? lane - pairs / 8 : lane + pairs / 8);
          turned[i] = fmaf(x[i], cosine[i], (is_second ? other : -other) * sine[i]);
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) x[i] = turns ? turned[i] : x[i];
    }
    put(token_of(pass), column, Octet<T>{{narrow<T>(x), narrow<T>(x + 4)}});
  }
}

// A warp's kWarpQueries queries. `to(row, column)` gives the place of eight elements in shared memory.
template <class T, int kDepth, int kPasses = kRowPasses, class To>
KEEL_DEVICE void prepare_queries(const CacheStep& step, int batch, int head, int first, int before, const To& to) {
#pragma unroll 1
  for (int token = first; token < first + kWarpQueries; token += kPasses * 256 / kDepth) {
    prepare_rows<T, kDepth, kPasses>(step, {Vector::Query, batch, token, head}, before,
                                     [&](int own, int column, const Octet<T>& octet) {
                                       *reinterpret_cast<Octet<T>*>(to(own - first, column)) = octet;
                                     });
  }
}

// Each thread of the grid calls write() after begin_kernel(), and then wait() before it reads the presents or the
// lengths.
template <class T, int kDepth>
class CacheWriters {
 public:
  // `ticket` is in shared memory, and is free again after wait().
  KEEL_DEVICE CacheWriters(const PromptParams& prompt, void* ticket)
      : prompt_(prompt), ticket_(static_cast<volatile int*>(ticket)) {}

  KEEL_DEVICE void write() const {
#pragma unroll 1
    for (bool has_written = false;; has_written = true) {
      if (threadIdx.x == 0) {
        const int next = atomicAdd(prompt_.counters + kTaken, 1);
        if (has_written) {
          __threadfence();
          atomicAdd(prompt_.counters + kDone, 1);
        }
        *ticket_ = next;
      }
      __syncthreads();
      const int job = *ticket_;
      if (job >= prompt_.jobs) return;
      do_job(job);
      order_with_tma();
      __syncthreads();
    }
  }

  KEEL_DEVICE void wait() const {
    if (threadIdx.x == 0) {
      while (static_cast<int>(*static_cast<volatile uint32_t*>(prompt_.counters + kDone)) < prompt_.jobs) {
      }
      __threadfence();
    }
    __syncthreads();
    order_with_tma();
    // The last block to pass leaves the counters at 0 for the next launch.
    if (threadIdx.x != blockDim.x - 1 || atomicInc(prompt_.counters + kPassed, gridDim.x - 1) != gridDim.x - 1) return;
    prompt_.counters[kTaken] = prompt_.counters[kDone] = 0;
  }

 private:
  static constexpr int kTurnRows = kRowPasses * 256 / kDepth;
  // Each has a cache line of its own.
  enum Counter { kTaken = 0, kDone = 32, kPassed = 64 };

  KEEL_DEVICE static void order_with_tma() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
  }

  // The warps of a head's jobs take turns at its keys and values.
  KEEL_DEVICE void do_job(int job) const {
    const CacheStep& step = prompt_.step;
    const auto [all_heads, part] = divide(job, prompt_.parts);
    const int batch = all_heads / step.kv_heads;
    const int head = all_heads % step.kv_heads;
    const CacheFilling filling = filling_of(step, batch);
    if (head == 0 && part == 0 && threadIdx.x == 0) {
      reinterpret_cast<int2*>(prompt_.lengths)[batch] = {filling.before, filling.length};
      if (!filling.is_valid) report(step, step.bad_length);
    }
    if (!filling.is_valid) return;
    const int warps = blockDim.x / 32;
#pragma unroll 1
    for (int turn = part * warps + warp_index(); turn / 2 * kTurnRows < filling.count;
         turn += prompt_.parts.value * warps) {
      const auto which = static_cast<Vector>(turn % 2);
      prepare_rows<T, kDepth, kRowPasses>(step, {which, batch, turn / 2 * kTurnRows, head}, filling.before,
                                          [&](int token, int column, const Octet<T>& octet) {
                                            char* row = present_row(step, {which, batch, token, head}, filling);
                                            if (row != nullptr && column < step.depth)
                                              *reinterpret_cast<Octet<T>*>(row + column * sizeof(T)) = octet;
                                          });
    }
    copy_past(step, all_heads, filling, part * blockDim.x + threadIdx.x, prompt_.parts.value * blockDim.x);
  }

  const PromptParams& prompt_;
  volatile int* ticket_;
};

}  // namespace keel::cuda::attention
