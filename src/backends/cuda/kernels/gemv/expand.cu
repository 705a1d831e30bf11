// Expands packed weights to floats, for the product kernels that take many rows.
#include "backends/cuda/kernels/gemv/weights.cuh"

namespace keel::cuda::gemv {
namespace {

template <class T, int kBits>
KEEL_DEVICE void expand(const ExpandParams& p) {
  const auto index_of = [](int turn) { return (blockIdx.x * kExpandTurns + turn) * kExpandThreads + threadIdx.x; };
  Run<T> runs[kExpandTurns];
  begin_kernel();
#pragma unroll
  for (int turn = 0; turn < kExpandTurns; ++turn) {
    const auto [row, run] = divide(min(index_of(turn), p.runs - 1), p.runs_per_row);
    runs[turn].load(from_row<T>(p.weights, p.storage, p.first_row + row), p.storage, kBits, run,
                    divide(run, p.runs_per_block).quotient);
  }
#pragma unroll
  for (int turn = 0; turn < kExpandTurns; ++turn) {
    if (index_of(turn) >= p.runs) return;
    const int run = divide(index_of(turn), p.runs_per_row).remainder;
    float weights[kExpandRun];
    runs[turn].expand(p.storage, kBits, divide(run, p.runs_per_block).quotient, weights);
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
