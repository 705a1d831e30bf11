// The steps of ir/cached_attention.h that come before attention: lengths, norms, rotation, and copying the past.
#pragma once

#include "backends/cuda/kernels/attention/heads.cuh"
#include "backends/cuda/kernels/attention/split_params.h"

namespace keel::cuda::attention {

KEEL_DEVICE void report(const CacheStep& step, uint32_t fault) { *reinterpret_cast<uint32_t*>(step.fault) = fault; }

KEEL_DEVICE CacheFilling filling_of(const CacheStep& step, int batch) {
  return step.limits.filling(step.last[batch],
                             step.query_lengths != nullptr ? step.query_lengths[batch] : step.limits.tokens);
}

// The first two number a step's caches.
enum class Vector { Key, Value, Query };

struct VectorPlace {
  Vector which;
  int batch, token, head;

  // Null if the cache's filling gives the position.
  KEEL_DEVICE const int64_t* position(const CacheStep& step) const {
    return step.positions != nullptr ? step.positions + (batch * step.limits.tokens + token) : nullptr;
  }
};

// A token's vector for one head, after the norm and the rotation. A lane holds every 32nd element. Working out the
// addresses, loading and computing are apart, so that a kernel can overlap each with something else.
template <class T, int kDepth>
class NewVector {
 public:
  NewVector() = default;

  // Reads no memory.
  KEEL_DEVICE NewVector(const CacheStep& step, const VectorPlace& place, int64_t position) {
    const auto in = [&](const Operand& operand) {
      return head_of<T>(operand, place.batch, place.head) + place.token * operand.row_stride;
    };
    const bool is_query = place.which == Vector::Query;
    const bool is_value = place.which == Vector::Value;
    x_ = is_query ? in(step.q) : is_value ? in(step.v) : in(step.k);
    weights_ = static_cast<const T*>(is_query ? step.query_norm : is_value ? nullptr : step.key_norm);
    epsilon_ = is_query ? step.query_epsilon : step.key_epsilon;
    has_bad_position_ = step.pairs > 0 && (position < 0 || position >= step.table_rows);
    pairs_ = is_value || has_bad_position_ ? 0 : step.pairs;
    cosines_ = static_cast<const T*>(step.cosines) + position * pairs_;
    sines_ = static_cast<const T*>(step.sines) + position * pairs_;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int e = element(i);
      others_[i] = step.interleaved ? e ^ 1 : e >= pairs_ ? e - pairs_ : e + pairs_;
    }
  }

  KEEL_DEVICE void load(const CacheStep& step) {
    const T zero = static_cast<T>(0.0F);
    const T one = static_cast<T>(1.0F);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int e = element(i);
      const int pair = step.interleaved ? e / 2 : min(e, others_[i]);
      Loaded& each = loaded_[i] = {zero, one, zero, one, one, zero};
      if (e < step.depth) each.own = x_[e];
      if (e < 2 * pairs_) each.other = x_[others_[i]];
      if (e < 2 * pairs_) each.cosine = cosines_[pair];
      if (e < 2 * pairs_) each.sine = sines_[pair];
    }
    if (weights_ == nullptr) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (element(i) < step.depth) loaded_[i].own_weight = weights_[element(i)];
      if (element(i) < 2 * pairs_) loaded_[i].other_weight = weights_[others_[i]];
    }
  }

  // Of the same token's head that lies `offset` elements further on, with the factors that this one has loaded.
  KEEL_DEVICE NewVector neighbour(const CacheStep& step, int64_t offset) const {
    NewVector next = *this;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (element(i) < step.depth) next.loaded_[i].own = x_[offset + element(i)];
      if (element(i) < 2 * pairs_) next.loaded_[i].other = x_[offset + others_[i]];
    }
    return next;
  }

  // The whole warp calls it.
  KEEL_DEVICE void compute(const CacheStep& step) {
    if (has_bad_position_) report(step, step.bad_position);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const auto product = [](float a, float b, float c) { return a * b * c; };
      const Loaded& each = loaded_[i];
      const float across = product(each.other, each.other_weight, each.sine);
      values_[i] = product(each.own, each.own_weight, each.cosine) + (others_[i] < element(i) ? across : -across);
      squares += product(each.own, each.own, 1);
    }
    if (weights_ == nullptr) return;
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) squares += __shfl_xor_sync(~0U, squares, distance);
    const float factor = rsqrtf(__fdividef(squares, step.depth) + epsilon_);
#pragma unroll
    for (float& value : values_) value *= factor;
  }

  // Writes a key or a value into a row of its cache, and keeps the numbers that the codes stand for. The row may be
  // null. The whole warp calls it.
  KEEL_DEVICE void encode(CacheCoding coding, const float* scales, int depth, char* row) {
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) {
      // The loop is not unrolled, so the values pass through the first register in turn.
      const int e = element(i);
      const float scale = e < depth ? scales[e] : 0;
      const uint32_t code = cache_code(coding, static_cast<T>(values_[0]), scale);
      const uint32_t pair = code | __shfl_down_sync(~0U, code, 1) << 4;
      const bool is_packed = coding == CacheCoding::Int4;
      if (row != nullptr && e < depth && (!is_packed || e % 2 == 0))
        row[is_packed ? e / 2 : e] = is_packed ? pair : code;
#pragma unroll
      for (int j = 1; j < kCount; ++j) values_[j - 1] = values_[j];
      values_[kCount - 1] = cache_number(coding, code) * scale;
    }
  }

  // Rounded to T, whatever it is stored as. The elements past the vector's depth are zeros.
  template <class Stored>
  KEEL_DEVICE void store(Stored* to, int count) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (element(i) < count) to[element(i)] = static_cast<Stored>(static_cast<T>(values_[i]));
    }
  }

 private:
  static constexpr int kCount = kDepth / 32;

  KEEL_DEVICE static int element(int i) { return 32 * i + threadIdx.x % 32; }

  struct Loaded {
    T own, own_weight, other, other_weight, cosine, sine;
  };

  const T *x_, *weights_, *cosines_, *sines_;
  float epsilon_;
  int pairs_;
  bool has_bad_position_;
  int others_[kCount];  // the element that each is paired with
  Loaded loaded_[kCount];
  float values_[kCount];
};

template <class T, int kDepth>
KEEL_DEVICE NewVector<T, kDepth> loaded_vector(const CacheStep& step, const VectorPlace& place, int before) {
  const int64_t* position = place.position(step);
  NewVector<T, kDepth> vector(step, place, position != nullptr ? *position : before + place.token);
  vector.load(step);
  return vector;
}

// A conditional is cheaper than an index into a kernel's parameters.
KEEL_DEVICE Cache cache_of(const CacheStep& step, Vector which) {
  return which == Vector::Key ? step.caches[0] : step.caches[1];
}

// Where a new key or value goes, or null if it is padding that is not stored.
KEEL_DEVICE char* present_row(const CacheStep& step, const VectorPlace& place, const CacheFilling& filling) {
  if (!step.gives_new_rows && place.token >= filling.count) return nullptr;
  const Cache cache = cache_of(step, place.which);
  const int row =
      (place.batch * step.kv_heads + place.head) * step.rows + (step.gives_new_rows ? 0 : filling.before) + place.token;
  return cache.present + int64_t{row} * cache.row_bytes;
}

// Writes a new key or value into its present. A coded one becomes what attention will read back.
template <class T, int kDepth>
KEEL_DEVICE void append(const CacheStep& step, NewVector<T, kDepth>& vector, CacheCoding coding, const float* scales,
                        char* row) {
  if (coding != CacheCoding::Plain) {
    vector.encode(coding, scales, step.depth, row);
  } else if (row != nullptr) {
    vector.store(reinterpret_cast<T*>(row), step.depth);
  }
}

KEEL_DEVICE bool is_in_place(const CacheStep& step, const Cache& cache) {
  return step.capacity == step.rows && cache.past == cache.present;
}

// Fills all but the new rows of one head of each present, unless it is the past's own buffer. `head` counts through the
// whole batch.
KEEL_DEVICE void copy_past(const CacheStep& step, int head, const CacheFilling& filling, int thread, int threads) {
  constexpr int kTogether = 4;
  if (step.gives_new_rows || (is_in_place(step, step.caches[0]) && is_in_place(step, step.caches[1]))) return;
#pragma unroll 1
  for (int i = 0; i < 2; ++i) {
    const Cache cache = cache_of(step, static_cast<Vector>(i));
    if (is_in_place(step, cache)) continue;
    const int row_pieces = cache.row_bytes / sizeof(uint4);
    const int old = filling.before * row_pieces;
    const int all = step.rows * row_pieces;
    const int kept = step.keeps_tail ? all : old;
    const uint4* from = reinterpret_cast<const uint4*>(cache.past) + int64_t{head} * step.capacity * row_pieces;
    uint4* to = reinterpret_cast<uint4*>(cache.present) + int64_t{head} * all;
#pragma unroll 1
    for (int first = thread; first < all; first += kTogether * threads) {
      uint4 pieces[kTogether] = {};
#pragma unroll
      for (int j = 0; j < kTogether; ++j) {
        if (first + j * threads < kept) pieces[j] = from[first + j * threads];
      }
#pragma unroll
      for (int j = 0; j < kTogether; ++j) {
        const int at = first + j * threads;
        if (at < old || (at >= old + filling.count * row_pieces && at < all)) to[at] = pieces[j];
      }
    }
  }
}

}  // namespace keel::cuda::attention
