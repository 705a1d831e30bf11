// Brings a block's rows of x into shared memory, a chunk of k at a time, and normalises them on the way.
#pragma once

#include "backends/cuda/kernels/gemv/weights.cuh"

namespace keel::cuda::gemv {

// The thread sees the vector after wait_for_copies().
KEEL_DEVICE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
               "l"(from)
               : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

KEEL_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Eight elements of 16 bits, to or from the order in which narrow fields come out of a word.
KEEL_DEVICE uint4 interleaved(uint4 pairs) {
  return {__byte_perm(pairs.x, pairs.z, 0x5410), __byte_perm(pairs.y, pairs.w, 0x5410),
          __byte_perm(pairs.x, pairs.z, 0x7632), __byte_perm(pairs.y, pairs.w, 0x7632)};
}

// A team of threads takes each row. Within a step, the four lanes' first vectors lie side by side, then their second
// ones, and so on, which spreads them over the banks. With kInterleaves a vector's elements are 0, 4, 2, 6, 1, 5, 3, 7.
template <class F, bool kInterleaves>
class Input {
  using T = typename F::T;
  using Vector = Pack<T, F::kVector>;
  using Floats = Pack<float, 4>;
  static constexpr int kParts = F::kVector / 4;  // of the norm's parameters for one vector

 public:
  KEEL_DEVICE Input(const Params& p, char* shared, int first_row, int rows)
      : p_(p), shared_(shared), row_(threadIdx.x * p.group_rows / kThreads), has_row_(row_ < rows) {
    place_ = threadIdx.x & (p.team_threads - 1);
    source_ = static_cast<const Vector*>(p.x) + ((first_row + row_) * vectors() + place_);
    staged_ = reinterpret_cast<Vector*>(shared + row_ * p.x_pitch) + place_;
  }

  // What needs no x: the norm's parameters, and zeros past the end of the row.
  KEEL_DEVICE void prepare(int chunk) {
    const int length = min(places(), vectors() - chunk * places());
    end_ = has_row_ ? length - place_ : 0;
#pragma unroll 1
    for (int i = 0; has_row_ && place_ + i < places(); i += p_.team_threads) {
      if (i >= end_) staged_[i] = {};
    }
    const auto copy = [&](const float* from, int offset) {
#pragma unroll 1
      for (int i = threadIdx.x; i < length * kParts && from != nullptr; i += kThreads)
        start_copy(shared_ + offset + staggered(i) * kVectorBytes, from + (chunk * places() * kParts + i) * 4);
    };
    copy(p_.norm.scale, p_.scale_offset);
    copy(p_.norm.shift, p_.shift_offset);
  }

  // All blocks read the same lines at once, so it matters that a warp asks for whole ones.
  KEEL_DEVICE void start(int chunk) const {
    for_each_own(end_, [&](int i) { start_copy(staged_ + i, source_ + chunk * places() + i); });
  }

  // The whole block must call it, for each chunk in turn.
  KEEL_DEVICE void finish(int chunk) {
    wait_for_copies();
    if (p_.norm.applies) {
      if (chunk == 0) {
        alignas(kVectorBytes) __shared__ float of_warps[2][kMmaRows][kWarps];
        if (p_.norm.centred) mean_ = average(of_warps[0], [](float x) { return x; });
        factor_ = rsqrtf(average(of_warps[1], [&](float x) { return (x - mean_) * (x - mean_); }) + p_.norm.epsilon);
      } else {
        __syncthreads();
      }
    }
    if (has_row_ && (p_.norm.applies || F::kVectors > 1)) {
      const int within = place_ % (4 * F::kVectors);
      Vector* moved = staged_ - within + within % F::kVectors * 4 + within / F::kVectors;
      in_batches(places() - (place_ & ~31), [&]<int kCount>(int first) {
        Vector vectors[kCount];
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          vectors[i] = first + i * p_.team_threads < end_ ? staged_[first + i * p_.team_threads] : Vector{};
        if (p_.norm.applies) normalise(vectors, first);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const int offset = first + i * p_.team_threads;
          if (offset < end_) {
            moved[offset] = interleaved(vectors[i]);
          } else if (place_ + offset < places()) {
            moved[offset] = {};
          }
        }
      });
    }
    __syncthreads();
  }

 private:
  // In a row of x, and in a chunk of one.
  KEEL_DEVICE int vectors() const { return static_cast<unsigned>(p_.k) / F::kVector; }
  KEEL_DEVICE int places() const { return p_.segments.value * F::kSteps * 4 * F::kVectors; }

  // Where a part of the norm's parameters lies, so that eight lanes that read every other part use all the banks.
  static KEEL_DEVICE int staggered(int part) { return part ^ (part >> 3 & (kParts - 1)); }

  // Calls `visit<kCount>(first)` for the multiples of the team's size below `end`, several at once to hide latency.
  template <class Visit>
  KEEL_DEVICE void in_batches(int end, Visit visit) const {
    constexpr int kBatch = 4;
    int first = 0;
#pragma unroll 1
    for (; first + (kBatch - 1) * p_.team_threads < end; first += kBatch * p_.team_threads)
      visit.template operator()<kBatch>(first);
#pragma unroll 1
    for (; first < end; first += p_.team_threads) visit.template operator()<1>(first);
  }

  template <class Visit>
  KEEL_DEVICE void for_each_own(int end, Visit visit) const {
    in_batches(end, [&]<int kCount>(int first) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) visit(first + i * p_.team_threads);
    });
  }

  // Over the whole row. Each warp of a team fills its share of the row's kWarps places with its sum.
  template <class Term>
  KEEL_DEVICE float average(float (&of_warps)[kMmaRows][kWarps], Term term) const {
    float sums[2] = {};
    const auto add = [&](Vector vector) {
#pragma unroll
      for (int i = 0; i < F::kVector; ++i) sums[i % 2] += term(vector[i]);
    };
    if (p_.chunks == 1) {
      for_each_own(end_, [&](int i) { add(staged_[i]); });
    } else if (has_row_) {
      for_each_own(vectors() - place_, [&](int i) { add(source_[i]); });
    }
    float sum = sums[0] + sums[1];
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (threadIdx.x % 32 < p_.group_rows)
      of_warps[row_][place_ / 32 * p_.group_rows + threadIdx.x % 32] = sum * p_.norm.share;
    __syncthreads();
    float4 total = {};
#pragma unroll
    for (int i = 0; i < kWarps / 4; ++i) {
      const float4 part = reinterpret_cast<const float4*>(of_warps[row_])[i];
      total = i == 0 ? part : float4{total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
    }
    return (total.x + total.y) + (total.z + total.w);
  }

  template <int kCount>
  KEEL_DEVICE void normalise(Vector (&vectors)[kCount], int first) const {
    constexpr int kElements = kCount * F::kVector;
    float values[kElements];
#pragma unroll
    for (int i = 0; i < kElements; ++i) values[i] = (vectors[i / F::kVector][i % F::kVector] - mean_) * factor_;
    const auto parameter = [&](int offset, int i) {
      const int place = min(place_ + first + i / F::kVector * p_.team_threads, places() - 1);
      return reinterpret_cast<const Floats*>(shared_ + offset)[staggered(place * kParts + i % F::kVector / 4)][i % 4];
    };
    if (p_.norm.scale != nullptr) {
#pragma unroll
      for (int i = 0; i < kElements; ++i) values[i] *= parameter(p_.scale_offset, i);
    }
    if (p_.norm.shift != nullptr) {
#pragma unroll
      for (int i = 0; i < kElements; ++i) values[i] += parameter(p_.shift_offset, i);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = Vector::of(values + i * F::kVector);
  }

  static KEEL_DEVICE Vector interleaved(Vector vector) {
    if constexpr (kInterleaves) {
      const uint4 pairs = gemv::interleaved({vector.items[0], vector.items[1], vector.items[2], vector.items[3]});
      return {{pairs.x, pairs.y, pairs.z, pairs.w}};
    }
    return vector;
  }

  const Params& p_;
  char* shared_;
  int row_;
  bool has_row_;
  // The thread has the vectors at multiples of the team's size from these, up to `end_`.
  int place_;
  const Vector* source_;
  Vector* staged_;
  int end_ = 0;
  float mean_ = 0;
  float factor_ = 1;
};

}  // namespace keel::cuda::gemv
