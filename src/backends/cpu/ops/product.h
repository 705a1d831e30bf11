// MatMul and Conv as a batch of matrix products; a convolution's groups are its batch.
// Constant weights are packed once. Others are packed a block at a time, by the thread that is about to use the block.
#pragma once

#include <memory>
#include <optional>

#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/ops/operations.h"
#include "backends/cpu/ops/patches.h"

namespace keel::cpu {

struct Product {
  int64_t batch = 0, rows = 0, columns = 0, depth = 0;
  int64_t input_batch_stride = 0, input_row_stride = 0;
  std::optional<ImageShape> image;  // in place of input_row_stride
  int64_t weight_batch_stride = 0, weight_column_stride = 0, weight_depth_stride = 0;
  int64_t output_batch_stride = 0, output_row_stride = 0;
  int64_t bias_batch_stride = 0;
  operation::Epilogue epilogue;
  // The panels of constant weights, or null.
  const float* packed = nullptr;
  int64_t packed_batch_stride = 0;

  [[nodiscard]] WeightView weights_at(const Call& call, int64_t matrix, int64_t column, int64_t first_depth) const {
    return {call.operand<float>(operation::kWeights) + (matrix * weight_batch_stride) +
                (column * weight_column_stride) + (first_depth * weight_depth_stride),
            weight_column_stride, weight_depth_stride};
  }
  [[nodiscard]] const float* panels_at(int64_t matrix, int64_t column) const {
    return packed + (matrix * packed_batch_stride) + (column * depth);
  }
  // For profiles.
  [[nodiscard]] std::string name(std::string_view method) const {
    return formatted("{} {}x{}x{}x{}{}", method, batch, rows, columns, depth, packed != nullptr ? "" : " packing");
  }
};

// A convolution as a Product, over an input whose pixels lie `pixel_stride` floats apart.
std::unique_ptr<Kernel> make_product_kernel(const Machine& machine, const operation::Conv& op, const float* weights,
                                            const operation::WindowAxis& deep, int64_t pixel_stride);

std::unique_ptr<Launch> launch_direct(const Machine& machine, const Product& product);
// Null unless the product is a 3x3 convolution that this makes faster.
std::unique_ptr<Launch> launch_winograd(const Machine& machine, const Product& product);

}  // namespace keel::cpu
