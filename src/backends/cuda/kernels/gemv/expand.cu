// Expands packed weights to floats, for the product kernels that take many rows.
#include "backends/cuda/kernels/gemv/weights.cuh"

namespace keel::cuda::gemv {
namespace {

template <class T, int kBits>
KEEL_DEVICE void expand(const ExpandParams& p) {
  using Fields = std::conditional_t<kBits == 8, uint64_t, std::conditional_t<kBits == 4, uint32_t, uint16_t>>;
  const auto index_of = [](int turn) { return (blockIdx.x * kExpandTurns + turn) * kExpandThreads + threadIdx.x; };
  Fields fields[kExpandTurns];
  BlockParameters<T, true> parameters[kExpandTurns];
  begin_kernel();
#pragma unroll
  for (int turn = 0; turn < kExpandTurns; ++turn) {
    const auto [row, run] = divide(min(index_of(turn), p.runs - 1), p.runs_per_row);
    const Weights weights = from_row<T>(p.weights, p.storage, p.first_row + row);
    fields[turn] = reinterpret_cast<const Fields*>(weights.bytes)[run];
    parameters[turn].load(weights, p.storage, divide(run, p.runs_per_block).quotient);
  }
#pragma unroll
  for (int turn = 0; turn < kExpandTurns; ++turn) {
    if (index_of(turn) >= p.runs) return;
    const int run = divide(index_of(turn), p.runs_per_row).remainder;
    const float scale = from_bits<T>(parameters[turn].scale);
    const float zero_point = parameters[turn].real_zero_point(p.storage, kBits, divide(run, p.runs_per_block).quotient);
    float weights[kExpandRun];
#pragma unroll
    for (int i = 0; i < kExpandRun; ++i)
      weights[i] = (field_of(fields[turn] >> (i * kBits), kBits, 0) - zero_point) * scale;
    Pack<T, kExpandRun>::store(static_cast<T*>(p.y) + size_t{index_of(turn)} * kExpandRun, weights);
  }
}

}  // namespace

#define KEEL_DEFINE(type, bits)                                                                               \
  extern "C" __global__ void __launch_bounds__(kExpandThreads) expand_##type##_##bits(const ExpandParams p) { \
    expand<type, bits>(p);                                                                                    \
  }
#define KEEL_DEFINE_WIDTHS(type) KEEL_DEFINE(type, 2) KEEL_DEFINE(type, 4) KEEL_DEFINE(type, 8)
KEEL_DEFINE_WIDTHS(F32)
KEEL_DEFINE_WIDTHS(F16)
KEEL_DEFINE_WIDTHS(BF16)

}  // namespace keel::cuda::gemv
