#include "backends/cuda/ops/product_problem.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/ops/kernel_loader.h"
#include "backends/cuda/ops/product_quantisation.h"
#include "backends/cuda/ops/rowwise_matmul.h"
#include "backends/cuda/ops/strided_conv.h"

namespace keel::cuda::product {
namespace {

// Tiles overhang the problem by less than this.
constexpr int64_t kOverhang = 1024;

void make_matrix(Problem& problem, int64_t m) {
  problem.images = 1;
  problem.height = {};
  problem.width = {.input = m, .output = m};
}

// Where a row of taps lies inside the image, it is one run in memory. Reading it as such fills the blocks of k.
void join_narrow_taps(Problem& problem) {
  Window& width = problem.width;
  const bool is_one_run = problem.a_pixel_stride == problem.channels && width.dilation == 1 && width.pad == 0 &&
                          width.last_start() + width.taps <= width.input;
  if (!is_one_run || problem.channels % problem.block_depth() == 0) return;
  problem.channels *= width.taps;
  width.taps = 1;
}

Problem checked(const Problem& problem) {
  index_sized(problem.m() + kOverhang, "rows of a product");
  index_sized(problem.n + kOverhang, "columns of a product");
  index_sized(problem.k() + kOverhang, "terms of a sum");
  index_sized(checked_mul(problem.groups, checked_mul(problem.m(), problem.n)), "elements of a product");
  return problem;
}

}  // namespace

Window window_of(const operation::WindowAxis& axis, SymbolValues symbols) {
  Window window{.input = axis.input.evaluate(symbols),
                .output = axis.output.evaluate(symbols),
                .pad = axis.pad.evaluate(symbols),
                .taps = axis.taps,
                .stride = axis.stride,
                .dilation = axis.dilation};
  if (window.output == 1) window.stride = 1;
  if (window.taps == 1) window.dilation = 1;
  const int64_t reach =
      checked_add(checked_mul(window.output, window.stride), checked_mul(window.taps, window.dilation));
  index_sized(checked_add(reach, window.pad), "positions in a padded image");
  return window;
}

Problem problem_of(const operation::MatMul& matmul, SymbolValues symbols) {
  const operation::MatMulSizes sizes = sizes_of(matmul, symbols);
  Problem problem{.dtype = matmul.dtype,
                  .groups = sizes.batch,
                  .channels = sizes.k,
                  .n = sizes.n,
                  .a_group_stride = sizes.a_batch_stride,
                  .a_pixel_stride = sizes.a_row_stride,
                  .b_group_stride = sizes.b_batch_stride,
                  .b_row_stride = sizes.b_row_stride,
                  .y_group_stride = checked_mul(sizes.m, sizes.y_row_stride),
                  .y_row_stride = sizes.y_row_stride,
                  .epilogue = matmul.epilogue,
                  .constant_weights = matmul.constant_weights};
  make_matrix(problem, sizes.m);
  return checked(problem);
}

Problem problem_of(const RowwiseMatMul& matmul, SymbolValues symbols) {
  Problem problem = problem_of(static_cast<const operation::MatMul&>(matmul), symbols);
  RowSteps& rows = problem.rows;
  if (const auto& norm = matmul.row_scales) {
    rows.input_parts = static_cast<int>(norm->count / kRowSumColumns);
    rows.inverse_count = 1.0F / static_cast<float>(norm->count);
    rows.epsilon = norm->epsilon;
    rows.centred = norm->centred;
  }
  if (matmul.rotated_columns > 0) {
    rows.rotated_columns = static_cast<int>(matmul.rotated_columns);
    rows.positions = make_divisor(matmul.positions.evaluate(symbols));
    rows.pairs = make_divisor(matmul.pairs);
  }
  problem.sums_rows = matmul.sums_rows;
  return problem;
}

Problem problem_of(const operation::Conv& conv, SymbolValues symbols) {
  return problem_of(StridedConv{conv, conv.groups * conv.in_channels}, symbols);
}

Problem problem_of(const StridedConv& conv, SymbolValues symbols) {
  Problem problem{.dtype = conv.dtype == DType::U8 ? DType::I8 : conv.dtype,
                  .groups = conv.groups,
                  .images = conv.batch.evaluate(symbols),
                  .height = window_of(conv.window[0], symbols),
                  .width = window_of(conv.window[1], symbols),
                  .channels = conv.in_channels,
                  .n = conv.out_channels,
                  .a_group_stride = conv.in_channels,
                  .a_pixel_stride = conv.pixel_stride,
                  .y_group_stride = conv.out_channels,
                  .y_row_stride = std::max(conv.groups * conv.out_channels, conv.joined_channels),
                  .bias_group_stride = conv.out_channels,
                  .epilogue = conv.epilogue,
                  .constant_weights = conv.constant_weights};
  problem.b_row_stride = problem.k();
  problem.b_group_stride = problem.n * problem.k();
  if (const auto [down, across] = conv.residual_repeats; down * across > 1) {
    problem.enlargement = {make_divisor(problem.width.output), make_divisor(down), make_divisor(across),
                           static_cast<int>(problem.width.output / across),
                           static_cast<int>(std::gcd(problem.width.output, 16))};
  }
  if (problem.height.is_identity() && problem.width.is_identity()) make_matrix(problem, problem.m());
  join_narrow_taps(problem);
  return checked(problem);
}

Problem problem_of(const operation::IntegerProduct& product, SymbolValues symbols) {
  Problem problem = problem_of(product.conv, symbols);
  problem.epilogue.activation = remaining_activation(product);
  problem.quantisation = quantisation_of(product);
  return problem;
}

Axis axis_of(const Window& window) {
  return {.output = make_divisor(window.output),
          .taps = make_divisor(window.taps),
          .input = static_cast<int>(window.input),
          .pad = static_cast<int>(window.pad),
          .stride = static_cast<int>(window.stride),
          .dilation = static_cast<int>(window.dilation)};
}

Output output_of(const Problem& problem) {
  return {.row_stride = problem.y_row_stride,
          .group_stride = problem.y_group_stride,
          .bias_group_stride = static_cast<int>(problem.bias_group_stride),
          .m = static_cast<int>(problem.m()),
          .n = static_cast<int>(problem.n),
          .scale = problem.epilogue.scale,
          .activation = problem.epilogue.activation,
          .quantisation = problem.quantisation,
          .enlargement = problem.enlargement,
          .role = problem.epilogue.role,
          .rows = problem.rows};
}

void set_addresses(Output& output, std::span<void* const> operands) {
  using operation::IntegerProduct;
  output.y = operands.back();
  output.residual = operands[operation::kResidual];
  output.bias = static_cast<const float*>(operands[operation::kBias]);
  static_assert(RowwiseMatMul::kOperands != IntegerProduct::kOutput + 1);
  if (operands.size() == RowwiseMatMul::kOperands) {
    output.rows.input_sums = static_cast<const float*>(operands[op::Epilogue::kRowSums]);
    output.rows.angles = static_cast<const float*>(operands[op::Epilogue::kAngles]);
    output.rows.sums = static_cast<float*>(operands[RowwiseMatMul::kSums]);
  } else if (operands.size() > IntegerProduct::kOutput) {
    output.quantisation.offsets = static_cast<const int*>(operands[IntegerProduct::kOffsets]);
    output.quantisation.scales = static_cast<const float*>(operands[IntegerProduct::kScales]);
  }
}

}  // namespace keel::cuda::product
