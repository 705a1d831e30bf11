// Chooses and launches the kernels of kernels/depthwise.cu.
#include "cuda/kernels/depthwise.h"

#include <algorithm>
#include <array>

#include "base/checked.h"
#include "cuda/target/makers.h"
#include "cuda/target/simple_kernel.h"

namespace keel::cuda {
namespace {

struct Variant {
  std::string_view name;
  int lanes, taps_down, taps_across, stride, rows;
  FunctionSlot function;
};

bool fits(const Variant& variant, const operation::DepthwiseConv& conv) {
  const auto allows = [](int fixed, int64_t wanted) { return fixed == 0 || fixed == wanted; };
  const auto& [height, width] = conv.window;
  return conv.channels % variant.lanes == 0 && allows(variant.taps_down, height.taps) &&
         allows(variant.taps_across, width.taps) && allows(variant.stride, height.stride) &&
         (variant.rows == 1 || height.dilation == 1);
}

// The strip variants that fit, then the best one for single points.
std::vector<Variant> candidates(Workshop& workshop, const operation::DepthwiseConv& conv) {
#define KEEL_ENTRY(name, ...) Variant{#name, __VA_ARGS__},
  const std::array all{KEEL_DEPTHWISE_VARIANTS(KEEL_ENTRY)};
#undef KEEL_ENTRY
  std::vector<Variant> fitting;
  for (Variant variant : all) {
    if (!fits(variant, conv)) continue;
    variant.function =
        workshop.precompiled("depthwise", Tier::Fma, formatted("depthwise_{}_{}", variant.name, type_tag(conv.dtype)));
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
  return batch * ceil_div(params.height.output.value, variant.rows) * params.width.output.value *
         (params.channels / variant.lanes);
}

BoundWork bind_variant(const Variant& variant, DepthwiseParams params, int64_t batch) {
  params.threads = static_cast<int>(threads_of(variant, params, batch));
  params.strips = product::make_divisor(ceil_div(params.height.output.value, variant.rows));
  params.packs = product::make_divisor(params.channels / variant.lanes);
  const LaunchShape shape{.blocks = {ceil_div(params.threads, kDepthwiseThreads)}, .threads = {kDepthwiseThreads}};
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

  // Strips do less work, but when they leave most of the GPU idle, many short threads finish sooner.
  const auto best = std::ranges::find_if(variants, [&](const Variant& each) {
    return each.rows == 1 || threads_of(each, params, batch) >= int64_t{each.rows > 4 ? 384 : 48} * multiprocessors;
  });
  std::vector<BoundWork> all{bind_variant(*best, params, batch)};
  for (const Variant& variant : variants) {
    if (&variant != &*best) all.push_back(bind_variant(variant, params, batch));
  }
  return all;
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Workshop& workshop, const operation::DepthwiseConv& conv) {
  return tunable_kernel(
      std::bind_front(bind_conv, conv, candidates(workshop, conv), workshop.machine().gpu.multiprocessors));
}

}  // namespace keel::cuda
