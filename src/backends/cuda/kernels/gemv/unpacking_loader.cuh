// The loader of product/tiled.cuh that expands each block of packed weights on its way to shared memory.
#pragma once

#include "backends/cuda/kernels/gemv/row_loader.cuh"
#include "backends/cuda/kernels/gemv/weights.cuh"

namespace keel::cuda::gemv {

template <class T, int kRows>
class UnpackingLoader : public RowLoader<T, kRows, product::RegisterCopy> {
  using Input = RowLoader<T, kRows, product::RegisterCopy>;
  static constexpr int kAcross = Input::kDepth / kExpandRun;  // the runs of a row, in a block of k
  static constexpr int kStep = kUnpackThreads / kAcross;
  static constexpr int kVector = kVectorBytes / sizeof(T);

 public:
  static constexpr int kStageBytes = (kRows + kUnpackColumns) * kBlockBytes;

  KEEL_DEVICE UnpackingLoader(const UnpackParams& p, const Tile& tile, int first_block)
      : Input(p, tile, first_block),
        p_(p),
        column_(tile.column + threadIdx.x / kAcross),
        run_(first_block * kAcross + threadIdx.x % kAcross) {}

  // Past the end of a row x is zeros, and the last run is repeated.
  KEEL_DEVICE void start(char* stage) {
    Input::start(stage);
    const int run = min(run_, static_cast<unsigned>(p_.k - 1) / kExpandRun);
    run_ += kAcross;
    block_ = divide(run / (kLeastBlock / kExpandRun), p_.pieces_per_block).quotient;
#pragma unroll
    for (int i = 0; i < kUnpackColumns / kStep; ++i) {
      const Weights row = from_row<T, unsigned>(p_.weights, p_.storage, min(column_ + i * kStep, p_.output.n - 1));
      runs_[i].load(row, p_.storage, p_.bits, run, block_);
    }
  }

  KEEL_DEVICE void land(char* stage) const {
    Input::land(stage);
#pragma unroll
    for (int i = 0; i < kUnpackColumns / kStep; ++i) {
      float weights[kExpandRun];
      runs_[i].expand(p_.storage, p_.bits, block_, weights);
#pragma unroll
      for (int first = 0; first < kExpandRun; first += kVector) {
        const int offset = swizzled(threadIdx.x / kAcross, (threadIdx.x % kAcross * kExpandRun + first) / kVector);
        Pack<T, kVector>::store(reinterpret_cast<T*>(stage + offset + (kRows + i * kStep) * kBlockBytes),
                                weights + first);
      }
    }
  }

 private:
  const UnpackParams& p_;
  int column_;
  unsigned run_;
  int block_ = 0;
  Run<T> runs_[kUnpackColumns / kStep];
};

}  // namespace keel::cuda::gemv
