// Launches the kernels of kernels/image_conv.cu.
#include "backends/cuda/ops/image_conv.h"

#include <algorithm>
#include <array>

#include "backends/cuda/kernels/image_conv.h"
#include "backends/cuda/ops/product_tactics.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

static_assert(kImageChannels == ImageConv::kChannels);

struct ImageVariant {
  int channels = 0;
  FunctionSlot function;
};

PixelType pixel_type(DType dtype) {
  if (dtype == DType::U8) return PixelType::Byte;
  return dtype == DType::F32 ? PixelType::Float : PixelType::Half;
}

ImageConvParams params_of(const ImageConv& image, SymbolValues symbols) {
  const operation::Conv& conv = image.conv;
  const product::Window height = product::window_of(conv.window[0], symbols);
  const product::Window width = product::window_of(conv.window[1], symbols);
  const int64_t batch = conv.batch.evaluate(symbols);
  index_sized(checked_product(std::array{batch, height.output, width.output, conv.out_channels}), "output elements");
  const std::array sizes{batch, height.input, width.input, conv.in_channels};
  std::array<int, 4> strides{};
  int64_t reach = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t stride =
        sizes.at(axis) > 1 && height.input * width.input > 0 ? image.strides.at(axis).evaluate(symbols) : 0;
    reach = index_sized(checked_add(reach, checked_mul(std::abs(stride), sizes.at(axis) - 1)), "input elements");
    strides.at(axis) = static_cast<int>(stride);
  }
  const int64_t rows = ceil_div(height.output, kImageTileRows);
  const int64_t columns = ceil_div(width.output, kImageTileColumns);
  const int64_t patch_width = ((kImageTileColumns - 1) * width.stride) + width.span();
  ImageConvParams params{.image_stride = strides[0],
                         .row_stride = strides[1],
                         .pixel_stride = strides[2],
                         .channel_stride = strides[3],
                         .height = axis_of(height),
                         .width = axis_of(width),
                         .grid = {product::make_divisor(rows), product::make_divisor(columns)},
                         .patch_width = product::make_divisor(patch_width),
                         .patch_rows = static_cast<int>(((kImageTileRows - 1) * height.stride) + height.span()),
                         .rows_at_once = static_cast<int>(kImageThreads / patch_width),
                         .tiles = static_cast<int>(batch * rows * columns),
                         .steps = static_cast<int>(ceil_div(height.taps * width.taps, kImageStepTaps)),
                         .in_channels = static_cast<int>(conv.in_channels),
                         .out_channels = static_cast<int>(conv.out_channels),
                         .type = pixel_type(image.input),
                         .scale = conv.epilogue.scale,
                         .activation = conv.epilogue.activation};
  std::copy_n(image.factors.begin(), conv.in_channels, params.factors);
  std::copy_n(image.offsets.begin(), conv.in_channels, params.offsets);
  return params;
}

BoundWork bind_variant(const ImageVariant& variant, ImageConvParams params, const GpuProperties& gpu) {
  const int64_t groups = ceil_div(params.out_channels, variant.channels);
  const int64_t shared_bytes =
      kImageTableBytes + (kImagePixelBytes * ((params.steps * kImageStepTaps * variant.channels) +
                                              (2 * params.patch_rows * params.patch_width.value)));
  ensure(shared_bytes <= gpu.shared_bytes_per_block && params.rows_at_once > 0, "a stem's window is too large");
  const int64_t residents =
      std::min<int64_t>(image_residents(variant.channels),
                        gpu.shared_bytes_per_multiprocessor / (shared_bytes + product::kReservedBytes));
  const int64_t blocks = std::clamp<int64_t>(residents * gpu.multiprocessors / groups, 1, params.tiles);
  const LaunchShape shape{.blocks = {blocks, groups}, .threads = {kImageThreads}, .shared_bytes = shared_bytes};
  return {
      .name = formatted("image_conv {}", variant.channels),
      .run =
          [params, shape, function = variant.function](CudaStream& stream, Addresses operands, void*) mutable {
            // The kernel loads a pixel for each place in the padding too, and an empty image has none.
            params.x =
                operands[params.height.input == 0 || params.width.input == 0 ? operation::kWeights : operation::kInput];
            params.weights = operands[operation::kWeights];
            params.bias = static_cast<const float*>(operands[operation::kBias]);
            params.y = operands[operation::kProduct];
            stream.launch(*function, shape, params);
          },
      .shared_bytes = shared_bytes};
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const ImageConv& image) {
  ensure(image.conv.window[0].taps * image.conv.window[1].taps <= kImageMostTaps, "a stem has too many taps");
  const auto variant = [&](int channels) {
    return ImageVariant{channels,
                        loader.precompiled("image_conv", Tier::Mma,
                                           formatted("image_conv_{}_{}", type_tag(image.conv.dtype), channels))};
  };
  return tunable_kernel(
      [image, narrow = variant(32), wide = variant(64), gpu = loader.machine().gpu](SymbolValues symbols) {
        const ImageConvParams params = params_of(image, symbols);
        std::vector<BoundWork> all{bind_variant(narrow, params, gpu)};
        if (params.out_channels <= narrow.channels) return all;
        // Wide blocks load each patch less often, but may leave multiprocessors idle.
        all.insert(params.tiles >= gpu.multiprocessors ? all.begin() : all.end(), bind_variant(wide, params, gpu));
        return all;
      });
}

}  // namespace keel::cuda
