// The parameters of the GEMMs for the types that the product kernels lack. They are named plain_matmul_TYPE, for F64,
// I32 and I64, and have a block for each tile, numbered by batch, then row, then column.
#pragma once

namespace keel::cuda {

constexpr int kPlainTile = 32;
constexpr int kPlainThreads = 64;

// y[batch, m, n] from a[batch, m, k] and b[batch, n, k], all dense.
struct PlainMatMulParams {
  const void* a = nullptr;
  const void* b = nullptr;
  void* y = nullptr;
  unsigned m = 0;
  unsigned n = 0;
  unsigned k = 0;
};

}  // namespace keel::cuda
