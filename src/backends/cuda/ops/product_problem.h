// A MatMul, Conv or IntegerProduct with its sizes fixed, in the one form that the product kernels compute.
#pragma once

#include <cstdint>

#include "backends/cuda/kernels/product/params.h"
#include "base/checked.h"
#include "plan/operations.h"

namespace keel::cuda::product {

// A WindowAxis as numbers.
struct Window {
  int64_t input = 1;
  int64_t output = 1;
  int64_t pad = 0;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;

  // The input position under the first tap of the last window.
  [[nodiscard]] int64_t last_start() const { return ((output - 1) * stride) - pad; }
  [[nodiscard]] int64_t span() const { return ((taps - 1) * dilation) + 1; }
  // The input positions under one patch of outputs.
  [[nodiscard]] int64_t slab() const { return kPatchSide - 1 + span(); }
  [[nodiscard]] int64_t patches() const { return ceil_div(output, kPatchSide); }
  [[nodiscard]] bool is_identity() const { return taps == 1 && pad == 0 && stride == 1 && input == output; }
};

// A matrix is one image of 1 x m pixels under a window of one tap. Strides count elements.
struct Problem {
  DType dtype = DType::F32;  // I8 for all products of bytes
  int64_t groups = 1;
  int64_t images = 1;
  Window height, width;
  int64_t channels = 0;  // read at each tap; they may run on into the next pixels
  int64_t n = 0;
  int64_t a_group_stride = 0;
  int64_t a_pixel_stride = 0;
  int64_t b_group_stride = 0;
  int64_t b_row_stride = 0;
  int64_t y_group_stride = 0;
  int64_t y_row_stride = 0;
  int64_t bias_group_stride = 0;
  operation::Epilogue epilogue;
  bool constant_weights = false;
  Quantisation quantisation;
  Enlargement enlargement;
  RowSteps rows;  // without addresses
  bool sums_rows = false;

  [[nodiscard]] int64_t m() const { return images * height.output * width.output; }
  [[nodiscard]] int64_t taps() const { return height.taps * width.taps; }
  [[nodiscard]] int64_t k() const { return taps() * channels; }
  [[nodiscard]] bool is_matrix() const {
    return images == 1 && height.input == 1 && height.is_identity() && width.is_identity();
  }
  [[nodiscard]] int64_t slab_bytes() const { return height.slab() * width.slab() * block_bytes(); }
  [[nodiscard]] int64_t slab_spacing() const { return round_up(slab_bytes(), 8 * kBlockBytes); }
  // Of a row in one block of k, on Hopper.
  [[nodiscard]] int64_t block_bytes() const { return is_narrow() ? kBlockBytes / 2 : kBlockBytes; }
  [[nodiscard]] int64_t block_depth() const { return block_bytes() / size_of(dtype); }
  [[nodiscard]] bool is_narrow() const { return dtype == DType::I8 && channels <= kBlockBytes / 2; }
};

// These fail with Unsupported if a size passes what the kernels can index.
Window window_of(const operation::WindowAxis& axis, SymbolValues symbols);
Problem problem_of(const operation::MatMul& matmul, SymbolValues symbols);
Problem problem_of(const operation::Conv& conv, SymbolValues symbols);
Problem problem_of(const operation::IntegerProduct& product, SymbolValues symbols);

Axis axis_of(const Window& window);
// Without addresses.
Output output_of(const Problem& problem);
void set_addresses(Output& output, std::span<void* const> operands);

}  // namespace keel::cuda::product
