#include "backends/cpu/ops/product.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/ops/depthwise.h"
#include "backends/cpu/ops/filter.h"

namespace keel::cpu {
namespace {

Product product_of(const operation::MatMul& op, SymbolValues symbols) {
  const operation::MatMulSizes sizes = sizes_of(op, symbols);
  return {.batch = sizes.batch,
          .rows = sizes.m,
          .columns = sizes.n,
          .depth = sizes.k,
          .input_batch_stride = sizes.a_batch_stride,
          .input_row_stride = sizes.a_row_stride,
          .weight_batch_stride = sizes.b_batch_stride,
          .weight_column_stride = sizes.b_row_stride,
          .weight_depth_stride = sizes.b_k_stride,
          .output_batch_stride = sizes.m * sizes.y_row_stride,
          .output_row_stride = sizes.y_row_stride,
          .epilogue = op.epilogue};
}

int64_t depth_of(const operation::Conv& op, const operation::WindowAxis& deep) {
  return op.window[0].taps * op.window[1].taps * deep.taps * op.in_channels;
}

Product product_of(const operation::Conv& op, const operation::WindowAxis& deep, int64_t pixel_stride,
                   SymbolValues symbols) {
  const int64_t depth = depth_of(op, deep);
  const ImageShape image{.window = {evaluate(op.window[0], symbols), evaluate(op.window[1], symbols)},
                         .deep = evaluate(deep, symbols),
                         .channels = op.in_channels,
                         .pixel_stride = pixel_stride};
  return {.batch = op.groups,
          .rows = op.batch.evaluate(symbols) * image.deep.output * image.window[0].output * image.window[1].output,
          .columns = op.out_channels,
          .depth = depth,
          .input_batch_stride = op.in_channels,
          .input_row_stride = image.pixel_stride,
          .image = is_pointwise(image.window) && is_pointwise(image.deep) ? std::nullopt : std::optional(image),
          .weight_batch_stride = op.out_channels * depth,
          .weight_column_stride = depth,
          .weight_depth_stride = 1,
          .output_batch_stride = op.out_channels,
          .output_row_stride = std::max(op.groups * op.out_channels, op.joined_channels),
          .bias_batch_stride = op.out_channels,
          .epilogue = op.epilogue};
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::MatMul& op, const float* weights) {
  ensure_float32(op.dtype);
  std::shared_ptr<float> packed;
  if (weights != nullptr) {
    packed =
        pack_weights(machine, {weights, op.b_row_stride.value(), op.b_k_stride.value()}, 1, op.n.value(), op.k.value());
  }
  return kernel_of([=](SymbolValues symbols) {
    Product product = product_of(op, symbols);
    product.packed = packed.get();
    return launch_direct(machine, product);
  });
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Conv& op, const float* weights,
                                    const operation::WindowAxis& deep) {
  ensure_float32(op.dtype);
  if (deep.taps == 1 && deep.input == 1 && deep.output == 1 && deep.pad == 0) {
    if (std::unique_ptr<Kernel> grouped = make_small_groups_kernel(machine, op, weights)) return grouped;
    if (std::unique_ptr<Kernel> filter = make_filter_kernel(machine, op, weights)) return filter;
  }
  return make_product_kernel(machine, op, weights, deep, op.groups * op.in_channels);
}

std::unique_ptr<Kernel> make_product_kernel(const Machine& machine, const operation::Conv& op, const float* weights,
                                            const operation::WindowAxis& deep, int64_t pixel_stride) {
  const int64_t depth = depth_of(op, deep);
  const auto packed = pack_weights(machine, {weights, depth, 1}, op.groups, op.out_channels, depth);
  return kernel_of([=](SymbolValues symbols) {
    Product product = product_of(op, deep, pixel_stride, symbols);
    product.packed = packed.get();
    product.packed_batch_stride = packed_size(machine, product.columns, product.depth);
    std::unique_ptr<Launch> launch = launch_winograd(machine, product);
    return launch != nullptr ? std::move(launch) : launch_direct(machine, product);
  });
}

}  // namespace keel::cpu
