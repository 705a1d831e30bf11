// Norm and Softmax: a few passes over each row, with a reduction across the row's team after each.
#include <cmath>

#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/rows.h"

namespace keel::cuda {
namespace {

// Leaves the combination of each value over the team in all its threads. The whole block must call it.
template <int kCount, class Combine>
KEEL_DEVICE void across_team(float (&values)[kCount], Combine combine) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    if (distance >= blockDim.x) continue;
#pragma unroll
    for (float& value : values) value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  if (blockDim.x <= 32) return;
  // Each caller's `Combine` is a type of its own, so no two reductions share this memory.
  __shared__ float of_warps[kLargestRowTeam / 32][kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32][i] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = combine(of_warps[0][i], of_warps[1][i]);
#pragma unroll 1
  for (int warp = 2; warp < blockDim.x / 32; ++warp) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = combine(values[i], of_warps[warp][i]);
  }
}

// A thread's share of its row. Teams beyond the last row have no columns, but still take part in reductions.
template <class T, int kLanes, int kPacks, bool kMayAdd = false>
class Share {
 public:
  KEEL_DEVICE explicit Share(const RowParams& p) {
    const unsigned row = blockIdx.x * blockDim.y + threadIdx.y;
    columns_ = row < p.rows ? p.columns : 0;
    start_ = row * columns_;
    x_ = static_cast<const T*>(p.x) + start_;
    addend_ = kMayAdd && p.addend != nullptr ? static_cast<const T*>(p.addend) + start_ : nullptr;
    begin_kernel();
    if constexpr (kPacks > 0) {
      Pack<T, kLanes> packs[kPacks] = {};
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        if (column(pack) < columns_) packs[pack] = Pack<T, kLanes>::load(x_ + column(pack));
      }
      if (addend_ != nullptr) {
#pragma unroll
        for (int pack = 0; pack < kPacks; ++pack) {
          if (column(pack) < columns_) packs[pack] = with_addend(packs[pack], column(pack));
        }
      }
#pragma unroll
      for (int i = 0; i < kPacks * kLanes; ++i) held_[i / kLanes][i % kLanes] = packs[i / kLanes][i % kLanes];
    }
    if (kMayAdd && p.sum != nullptr)
      for_each_pack([&](unsigned column, const float* values) { store<T>(p.sum, column, values); });
  }

  // Calls `visit(column, values)` for each pack. Changes to the values last only if the row is held.
  template <class Visit>
  KEEL_DEVICE void for_each_pack(Visit visit) {
    if constexpr (kPacks > 0) {
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        if (column(pack) < columns_) visit(column(pack), held_[pack]);
      }
    } else {
#pragma unroll 2
      for (int pack = 0; column(pack) < columns_; ++pack) {
        auto elements = Pack<T, kLanes>::load(x_ + column(pack));
        if (addend_ != nullptr) elements = with_addend(elements, column(pack));
#pragma unroll
        for (int i = 0; i < kLanes; ++i) held_[0][i] = elements[i];
        visit(column(pack), held_[0]);
      }
    }
  }

  template <class Visit>
  KEEL_DEVICE void for_each(Visit visit) {
    for_each_pack([&](unsigned, float (&values)[kLanes]) {
#pragma unroll
      for (float& value : values) visit(value);
    });
  }

  template <class Out>
  KEEL_DEVICE void store(void* y, unsigned column, const float* values) const {
    Pack<Out, kLanes>::store(static_cast<Out*>(y) + (start_ + column), values);
  }

  static KEEL_DEVICE unsigned column(int pack) { return (pack * blockDim.x + threadIdx.x) * kLanes; }

 private:
  KEEL_DEVICE Pack<T, kLanes> with_addend(const Pack<T, kLanes>& x, unsigned column) const {
    const auto addend = Pack<T, kLanes>::load(addend_ + column);
    float sums[kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) sums[i] = x[i] + addend[i];
    return Pack<T, kLanes>::of(sums);
  }

  const T* x_;
  const T* addend_;
  unsigned start_, columns_;
  float held_[kPacks > 0 ? kPacks : 1][kLanes];
};

// The scale and shift of one pack.
template <int kLanes>
struct Affine {
  Pack<float, kLanes> scale, shift;

  KEEL_DEVICE void load(const RowParams& p, unsigned column) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      scale.items[i] = 1;
      shift.items[i] = 0;
    }
    if (p.scale != nullptr) scale = Pack<float, kLanes>::load(p.scale + column);
    if (p.shift != nullptr) shift = Pack<float, kLanes>::load(p.shift + column);
  }
};

template <class In, class Out, int kLanes, int kPacks>
KEEL_DEVICE void normalise(const RowParams& p) {
  using Row = Share<In, kLanes, kPacks, true>;
  // In a large model the scale and shift have left the cache since the last run.
  for (int pack = 0; blockIdx.x == 0 && pack < kPacks && Row::column(pack) < p.columns; ++pack) {
    if (p.scale != nullptr) prefetch_to_l2(p.scale + Row::column(pack));
    if (p.shift != nullptr) prefetch_to_l2(p.shift + Row::column(pack));
  }
  Row row(p);
  Affine<kLanes> affine;
  if constexpr (kPacks == 1) affine.load(p, Row::column(0) < p.columns ? Row::column(0) : 0);

  float total[1] = {};
  if (p.centred) {
    row.for_each([&](float x) { total[0] += x; });
    across_team(total, [](float a, float b) { return a + b; });
  }
  const float mean = total[0] * p.inverse_columns;

  // The deviations' own mean corrects the rounding of the first.
  float moments[2] = {};
  row.for_each([&](float x) {
    moments[0] += x - mean;
    moments[1] = fmaf(x - mean, x - mean, moments[1]);
  });
  across_team(moments, [](float a, float b) { return a + b; });
  const float drift = p.centred ? moments[0] * p.inverse_columns : 0;
  const float variance = fmaf(-drift, drift, moments[1] * p.inverse_columns);
  const float factor = rsqrtf((variance < 0 ? 0 : variance) + p.epsilon);

  row.for_each_pack([&](unsigned column, float (&values)[kLanes]) {
    if constexpr (kPacks != 1) affine.load(p, column);
#pragma unroll
    for (int i = 0; i < kLanes; ++i)
      values[i] = fmaf((values[i] - mean - drift) * factor, affine.scale[i], affine.shift[i]);
    row.template store<Out>(p.y, column, values);
  });
}

template <class T, int kLanes, int kPacks>
KEEL_DEVICE void softmax(const RowParams& p) {
  Share<T, kLanes, kPacks> row(p);
  // fmaxf passes over a NaN, which reaches the whole row through the sum.
  float greatest[1] = {-INFINITY};
  row.for_each([&](float x) { greatest[0] = fmaxf(greatest[0], x); });
  across_team(greatest, [](float a, float b) { return fmaxf(a, b); });

  float total[1] = {};
  row.for_each([&](float& x) {
    x = expf(x - greatest[0]);
    total[0] += x;
  });
  across_team(total, [](float a, float b) { return a + b; });

  const float factor = 1 / total[0];
  row.for_each_pack([&](unsigned column, float (&values)[kLanes]) {
#pragma unroll
    for (float& value : values) value = (kPacks > 0 ? value : expf(value - greatest[0])) * factor;
    row.template store<T>(p.y, column, values);
  });
}

}  // namespace

#define KEEL_ROW_KERNEL(name, ...) \
  extern "C" __global__ void __launch_bounds__(kLargestRowTeam) name(RowParams p) { __VA_ARGS__(p); }
#define KEEL_NORM(In, Out, name, ...) KEEL_ROW_KERNEL(norm_##name##_##In##_##Out, normalise<In, Out, __VA_ARGS__>)
#define KEEL_TYPED(T, name, ...) \
  KEEL_NORM(T, T, name, __VA_ARGS__) KEEL_ROW_KERNEL(softmax_##name##_##T, softmax<T, __VA_ARGS__>)
#define KEEL_VARIANT(...)          \
  KEEL_TYPED(F32, __VA_ARGS__)     \
  KEEL_TYPED(F16, __VA_ARGS__)     \
  KEEL_TYPED(BF16, __VA_ARGS__)    \
  KEEL_NORM(F32, F16, __VA_ARGS__) \
  KEEL_NORM(F32, BF16, __VA_ARGS__)
KEEL_ROW_VARIANTS(KEEL_VARIANT)

}  // namespace keel::cuda
