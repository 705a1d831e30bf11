// ONNX Runtime's fused operators, which its optimiser writes into models. They are taken apart, and fuse again later.
#include <array>

#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/named_activation.h"
#include "onnx/operators/nn/norm_statistics.h"
#include "onnx/operators/nn/sliding_window.h"

namespace keel::onnx {
namespace {

template <ActivationKind kKind>
Values biased_gelu(NodeContext& node) {
  return {activate({kKind}, plus_optional(node.input(0), node.optional_input(1)))};
}

Values quick_gelu(NodeContext& node) { return {node.input(0) * sigmoid(node.input(0) * node.real("alpha", 1.702F))}; }

Values scaled_silu(NodeContext& node) {
  const Value x = node.input(0);
  const float alpha = node.real("alpha", 1);
  const Value scale = node.has_input(1) ? cast(node.scalar_input(1), DType::F32) : scalar_like(x, alpha);
  return {activate({ActivationKind::Silu}, x * scale)};
}

Values gated_add(NodeContext& node) {
  const Value gate = node.has_input(3) ? sigmoid(matrix_product(node.input(2, 1), node.input(3, 2))) : node.input(2);
  return {node.input(0) + node.input(1) * gate};
}

// Each run of as many elements as the scale has is normalised alone.
Values gated_rms_norm(NodeContext& node) {
  const Value x = node.input(0, 1);
  const Value scale = flat(node.input(1));
  const Dim runs = floor_div(x.dim(-1), scale.dim(0));
  node.builder().require(is_equal(runs * scale.dim(0), x.dim(-1)), "rows of {} are no multiple of the scale's {}",
                         {{x.dim(-1)}, scale.shape()});
  const Value rows = reshape(x, spliced(x.shape(), x.rank() - 1, x.rank(), {runs, scale.dim(0)}));
  const bool is_sigmoid = node.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  const Value gate = activate({is_sigmoid ? ActivationKind::Sigmoid : ActivationKind::Silu},
                              expect_shape(node.input(2), x.shape(), "the gate has shape {}, but the input has {}"));
  return {reshape(normalise(rows, node.real("epsilon", 1e-5F), false) * scale, x.shape()) * gate};
}

Values bias_add(NodeContext& node) { return {node.input(0) + node.input(1) + node.input(2)}; }

Values bias_split_gelu(NodeContext& node) {
  const Value x = node.input(0, 1) + node.input(1);
  const Values halves = split_into(node, x, x.rank() - 1, Dims(2, floor_div(x.dim(-1), 2)));
  return {halves[0] * activate({ActivationKind::Gelu}, halves[1])};
}

Values fused_matmul(NodeContext& node) {
  const auto operand = [&](size_t index, std::string_view swaps, std::string_view swaps_batch) {
    Value x = node.input(index, 1);
    if (node.flag(swaps_batch) && x.rank() > 2) x = move_axis(x, 0, x.rank() - 2);
    return node.flag(swaps) && x.rank() > 1 ? transposed(x) : x;
  };
  return {matrix_product(operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")) *
          node.real("alpha", 1)};
}

Values activated(NodeContext& node, Value y, std::span<const float> alphas, std::span<const float> betas) {
  const std::optional<std::string_view> name = node.find<std::string_view>("activation");
  return {name ? named_activation(*name, alphas, betas)(y) : y};
}

Values fused_gemm(NodeContext& node) {
  node.ignore("activation_gamma");  // no activation here has a third parameter
  const auto parameter = [&](std::string_view name) {
    const std::optional<float> value = node.find<float>(name);
    return value ? std::vector{*value} : std::vector<float>();
  };
  return activated(node, node.lower_as("Gemm", {node.input(0), node.input(1), node.optional_input(2)})[0],
                   parameter("activation_alpha"), parameter("activation_beta"));
}

Values fused_conv(NodeContext& node) {
  const std::vector<float> parameters =
      node.find<std::vector<float>>("activation_params").value_or(std::vector<float>());
  const Value y = node.lower_as("Conv", {node.input(0), node.input(1), node.optional_input(2)})[0];
  return activated(node, plus_optional(y, node.optional_input(3)), parameters,
                   std::span(parameters).subspan(parameters.empty() ? 0 : 1));
}

Values channels_last_conv(NodeContext& node) {
  return {channels_last(
      convolve(node, channels_first(node.input(0, 3)), channels_first(node.input(1, 3)), node.optional_input(2)))};
}

// x has its channels first.
Value grouped_norm(NodeContext& node, Value x) {
  const Value grouped = split_axis(x, 1, node.required<int64_t>("groups"), "{} channels do not make {} groups");
  const Value rows =
      reshape(grouped, {x.dim(0), grouped.dim(1), product(subshape(grouped.shape(), 2, grouped.rank()))});
  const auto parameter = [&](size_t index) { return broadcast(along_axis(node.input(index), 1, x.rank()), x.shape()); };
  const Value y = reshape(normalise(rows, node.real("epsilon", 1e-5F), true), x.shape()) * parameter(1) + parameter(2);
  return cast(node.flag("activation") ? activate({ActivationKind::Silu}, y) : y, x.dtype());
}

Values fused_group_norm(NodeContext& node) {
  const Value x = node.input(0, 3);
  return {node.flag("channels_last", true) ? channels_last(grouped_norm(node, channels_first(x)))
                                           : grouped_norm(node, x)};
}

Values skip_group_norm(NodeContext& node) {
  if (!node.flag("channels_last", true)) fail(ErrorCode::Unsupported, "its channels must be last");
  const Value x = node.input(0, 3);
  Value skip = node.input(3);
  if (skip.rank() == 2) skip = reshape(skip, spliced(skip.shape(), 1, 1, Shape(x.rank() - 2, 1)));
  const Value sum = plus_optional(x + broadcast(skip, x.shape()), node.optional_input(4));
  return {channels_last(grouped_norm(node, channels_first(sum))), sum};
}

Values simplified_norm(NodeContext& node) { return node.lower_as("RMSNormalization", {node.input(0), node.input(1)}); }

float small_epsilon(NodeContext& node) { return node.real("epsilon", 1e-12F); }

Value affine_norm(NodeContext& node, Value x, bool centred, Value scale, Value shift) {
  return plus_optional(normalise(x, small_epsilon(node), centred) * scale, shift);
}

template <bool kCentred>
Values skip_norm(NodeContext& node) {
  const Value sum = plus_optional(node.input(0), node.optional_input(kCentred ? 4 : 3)) + node.input(1);
  const Value y = affine_norm(node, sum, kCentred, node.input(2), kCentred ? node.optional_input(3) : Value());
  const auto [average, inverse_deviation] = norm_statistics(sum, sum.rank() - 1, small_epsilon(node), kCentred);
  return {y, average, inverse_deviation, sum};
}

Values embed_norm(NodeContext& node) {
  node.ignore("mask_index_type");
  const Value words = node.input(0, 2);
  const auto embedded = [&](size_t table, Value ids) {
    return gather(node.input(table, 2), 0, checked_positions(ids, node.input(table).dim(0)));
  };
  Value sum = embedded(2, words) + embedded(3, node.has_input(8) ? node.input(8) : node.builder().iota(words.dim(1)));
  node.ignore_input(4);  // a table of segments means nothing without their ids
  if (node.has_input(1)) sum = sum + embedded(4, node.input(1));
  const Value lengths = node.has_input(7) ? flat(reduce(ReduceOp::Sum, node.input(7, 2), {1}))
                                          : broadcast(node.builder().scalar(DType::I32, 0), {words.dim(0)});
  return {affine_norm(node, sum, true, node.input(5), node.input(6)), lengths, sum};
}

}  // namespace

Operators fused_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.Gelu", biased_gelu<ActivationKind::Gelu>},
      {"com.microsoft.BiasGelu", biased_gelu<ActivationKind::Gelu>},
      {"com.microsoft.FastGelu", biased_gelu<ActivationKind::GeluTanh>},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.ScaledSiLU", scaled_silu},
      {"com.microsoft.GatedAdd", gated_add},
      {"com.microsoft.GatedRMSNorm", gated_rms_norm},
      {"com.microsoft.BiasAdd", bias_add},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.TransposeMatMul", fused_matmul},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.NhwcConv", channels_last_conv},
      {"com.microsoft.GroupNorm", fused_group_norm},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
      {"SimplifiedLayerNormalization", simplified_norm},
      {"com.microsoft.SkipLayerNormalization", skip_norm<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm<false>},
      {"com.microsoft.EmbedLayerNormalization", embed_norm},
  });
  return kRows;
}

}  // namespace keel::onnx
