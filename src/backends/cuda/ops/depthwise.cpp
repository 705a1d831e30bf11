// Chooses and launches the kernels of kernels/depthwise.cu and kernels/depthwise_tiles.cu.
#include "backends/cuda/kernels/depthwise.h"

#include <algorithm>
#include <array>

#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

struct Variant {
  std::string_view name;
  int lanes, taps_down, taps_across, stride, rows;
  bool is_tile = false;  // a warp takes `rows` x `rows` outputs in `lanes` channels
  FunctionSlot function;
};

bool fits(const Variant& variant, const operation::DepthwiseConv& conv) {
  const auto allows = [](int fixed, int64_t wanted) { return fixed == 0 || fixed == wanted; };
  const auto& [height, width] = conv.window;
  const bool suits_tile = is_half(conv.dtype) && width.stride == 1 && width.dilation == 1 && conv.channels % 8 == 0;
  return (variant.is_tile ? suits_tile : conv.channels % variant.lanes == 0) &&
         allows(variant.taps_down, height.taps) && allows(variant.taps_across, width.taps) &&
         allows(variant.stride, height.stride) && (variant.rows == 1 || height.dilation == 1);
}

// The tiles and strips that fit, then the best one for single points.
std::vector<Variant> candidates(KernelLoader& loader, const operation::DepthwiseConv& conv) {
#define KEEL_ENTRY(name, ...) Variant{#name, __VA_ARGS__},
#define KEEL_TILE(name, taps, side) KEEL_ENTRY(name, kTileChannels, taps, taps, 1, side, true)
  const std::array all{KEEL_DEPTHWISE_TILES(KEEL_TILE) KEEL_DEPTHWISE_VARIANTS(KEEL_ENTRY)};
#undef KEEL_TILE
#undef KEEL_ENTRY
  std::vector<Variant> fitting;
  for (Variant variant : all) {
    if (!fits(variant, conv)) continue;
    variant.function = loader.precompiled(variant.is_tile ? "depthwise_tiles" : "depthwise", Tier::Fma,
                                          formatted("depthwise_{}_{}", variant.name, type_tag(conv.dtype)));
    fitting.push_back(variant);
    if (variant.rows == 1) break;
  }
  return fitting;
}

product::Axis bind_axis(const operation::WindowAxis& axis, SymbolValues symbols) {
  const int64_t output = axis.output.evaluate(symbols);
  const int64_t pad = axis.pad.evaluate(symbols);
  const int64_t reach = checked_add(checked_mul(output, axis.stride), checked_mul(axis.taps, axis.dilation));
  index_sized(std::max(reach, pad), "padded positions");
  return {.output = product::make_divisor(output),
          .taps = product::make_divisor(axis.taps),
          .input = index_sized(axis.input.evaluate(symbols), "input positions"),
          .pad = static_cast<int>(pad),
          .stride = static_cast<int>(axis.stride),
          .dilation = static_cast<int>(axis.dilation)};
}

int64_t threads_of(const Variant& variant, const DepthwiseParams& params, int64_t batch) {
  const int64_t width = params.width.output.value;
  return batch * ceil_div(params.height.output.value, variant.rows) * ceil_div(params.channels, variant.lanes) *
         (variant.is_tile ? 32 * ceil_div(width, variant.rows) : width);
}

BoundWork bind_variant(const Variant& variant, DepthwiseParams params, int64_t batch) {
  params.threads = index_sized(threads_of(variant, params, batch), "threads");
  params.strips = product::make_divisor(ceil_div(params.height.output.value, variant.rows));
  params.squares = product::make_divisor(ceil_div(params.width.output.value, variant.rows));
  params.packs = product::make_divisor(ceil_div(params.channels, variant.lanes));
  const int64_t block = variant.is_tile ? kTileThreads : kDepthwiseThreads;
  const LaunchShape shape{.blocks = {ceil_div(params.threads, block)}, .threads = {block}};
  return {.name = formatted("depthwise {}", variant.name),
          .run = [params, shape, function = variant.function](CudaStream& stream, Addresses operands, void*) mutable {
            params.x = operands[operation::kInput];
            params.weights = operands[operation::kWeights];
            params.bias = static_cast<const float*>(operands[operation::kBias]);
            params.residual = operands[operation::kResidual];
            params.y = operands[operation::kProduct];
            stream.launch(*function, shape, params);
          }};
}

std::vector<BoundWork> bind_conv(const operation::DepthwiseConv& conv, const std::vector<Variant>& variants,
                                 int multiprocessors, SymbolValues symbols) {
  DepthwiseParams params{.height = bind_axis(conv.window[0], symbols),
                         .width = bind_axis(conv.window[1], symbols),
                         .channels = index_sized(conv.channels, "channels"),
                         .scale = conv.epilogue.scale,
                         .activation = conv.epilogue.activation};
  const int64_t batch = conv.batch.evaluate(symbols);
  const int64_t rows = params.height.output.value;
  const int64_t columns = params.width.output.value;
  index_sized(checked_product(std::array<int64_t, 4>{batch, params.height.input, params.width.input, conv.channels}),
              "input elements");
  index_sized(checked_product(std::array{batch, rows, columns, conv.channels}), "output elements");

  const auto covered_by = [&](const Variant& tile) { return round_up(rows, tile.rows) * round_up(columns, tile.rows); };
  int64_t least_covered = covered_by(variants.front());
  for (const Variant& variant : variants) {
    if (variant.is_tile) least_covered = std::min(least_covered, covered_by(variant));
  }
  // The earlier variants do less work, but when they leave most of the GPU idle, many short threads finish sooner.
  const auto pays = [&](const Variant& each) {
    const int64_t threads = threads_of(each, params, batch) / multiprocessors;
    if (each.is_tile) return threads >= 160 && covered_by(each) <= std::min(least_covered, 2 * rows * columns);
    const int64_t least = each.taps_across == 0 ? 128 : 48;  // a loop over the taps makes a thread slower
    return each.rows == 1 || threads >= (each.rows > 4 ? 320 : least);
  };
  const auto best = std::ranges::find_if(variants, pays);
  std::vector<BoundWork> all{bind_variant(*best, params, batch)};
  for (const Variant& variant : variants) {
    if (&variant != &*best) all.push_back(bind_variant(variant, params, batch));
  }
  return all;
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::DepthwiseConv& conv) {
  return tunable_kernel(
      std::bind_front(bind_conv, conv, candidates(loader, conv), loader.machine().gpu.multiprocessors));
}

}  // namespace keel::cuda
