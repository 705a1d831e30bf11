// The steps of ir/cached_attention.h that come before attention: lengths, norms, rotation, and copying the past.
#pragma once

#include "backends/cuda/kernels/attention/heads.cuh"
#include "backends/cuda/kernels/attention/split_params.h"

namespace keel::cuda::attention {

KEEL_DEVICE void report(const CacheStep& step, uint32_t fault) { *reinterpret_cast<uint32_t*>(step.fault) = fault; }

// How far a sample's cache is filled, before the step and after it. A bad length gives zeros.
struct Filling {
  int before = 0;
  int length = 0;
  bool is_valid = false;
};

KEEL_DEVICE Filling filling_of(const CacheStep& step, int last) {
  if (last < -1 || last >= step.rows) return {};
  const int before = step.is_prompt ? 0 : last + 1 - step.tokens;
  const bool fits = before >= 0 && before <= min(step.capacity, step.rows - step.tokens) && last < before + step.tokens;
  return fits ? Filling{before, last + 1, true} : Filling{};
}

enum class Vector { Query, Key, Value };

struct VectorPlace {
  Vector which;
  int batch, token, head;

  // Null if the cache's filling gives the position.
  KEEL_DEVICE const int64_t* position(const CacheStep& step) const {
    return step.positions != nullptr ? step.positions + (batch * step.tokens + token) : nullptr;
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

// `head` counts through the whole batch.
template <class T>
KEEL_DEVICE T* present_row(const CacheStep& step, Vector which, int head, int row) {
  return static_cast<T*>(which == Vector::Key ? step.present_keys : step.present_values) +
         (int64_t{head} * step.rows + row) * step.depth;
}

KEEL_DEVICE bool is_in_place(const CacheStep& step, Vector which) {
  return step.capacity == step.rows &&
         (which == Vector::Key ? step.past_keys == step.present_keys : step.past_values == step.present_values);
}

// Fills all but the new rows of one head of each present, unless it is the past's own buffer.
template <class T>
KEEL_DEVICE void copy_past(const CacheStep& step, int head, int before, int thread, int threads) {
  constexpr int kTogether = 4;
  if (is_in_place(step, Vector::Key) && is_in_place(step, Vector::Value)) return;
  const int row_pieces = step.depth * sizeof(T) / sizeof(uint4);
  const int kept = before * row_pieces;
  const int all = step.rows * row_pieces;
#pragma unroll 1
  for (int i = 0; i < 2; ++i) {
    const Vector which = i == 0 ? Vector::Key : Vector::Value;
    if (is_in_place(step, which)) continue;
    const void* past = i == 0 ? step.past_keys : step.past_values;
    const uint4* from = static_cast<const uint4*>(past) + int64_t{head} * step.capacity * row_pieces;
    auto* to = reinterpret_cast<uint4*>(present_row<T>(step, which, head, 0));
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
        if (at < kept || (at >= kept + step.tokens * row_pieces && at < all)) to[at] = pieces[j];
      }
    }
  }
}

}  // namespace keel::cuda::attention
