// The parameters and variants of the Norm and Softmax kernels, which are named norm_VARIANT_INPUT_OUTPUT and
// softmax_VARIANT_TYPE.
//
// threadIdx.y picks a row, and the blockDim.x threads of its team share it. A team is a power of two up to a warp, or
// else whole warps and the only team in its block.
#pragma once

// X(name, elements in a pack, packs that a thread holds in registers). With 0 the row is read again for each pass.
#define KEEL_ROW_VARIANTS(X) \
  X(spread, 8, 1)            \
  X(held, 8, 3)              \
  X(streamed, 8, 0)          \
  X(held_odd, 1, 8)          \
  X(streamed_odd, 1, 0)

namespace keel::cuda {

constexpr int kLargestRowTeam = 1024;

struct RowParams {
  const void* x = nullptr;
  void* y = nullptr;
  int rows = 0;
  int columns = 0;
  // The rest is for Norm.
  const void* addend = nullptr;
  void* sum = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  float epsilon = 0;
  float inverse_columns = 0;
  bool centred = false;
};

}  // namespace keel::cuda
