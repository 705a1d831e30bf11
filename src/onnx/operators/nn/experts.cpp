// Mixtures of experts, and the product in which each row chooses its matrices.
#include <array>
#include <limits>

#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/quantised/quantised_values.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

struct ExpertLayer {
  Value weights;  // [expert, output, input]
  Value bias;     // [expert, output], or absent
};

// [row, choice, output], as a sum over gathered weights, which fuses, so that no row gets a copy of its matrices.
Value through_experts(Value x, const ExpertLayer& layer, Value chosen) {
  const Value w = layer.weights;
  if (x.rank() != 2 || w.rank() != 3)
    fail(ErrorCode::InvalidModel, "it needs a matrix and a stack of matrices, not {} and {}", x.type(), w.type());
  const Value rows = expect_shape(x, {x.dim(0), w.dim(2)}, "the input has shape {}, but the weights need {}");
  const Value products = widened(gather(w, 0, chosen)) * reshape(widened(rows), {x.dim(0), 1, 1, w.dim(2)});
  const Value y = reshape(reduce(ReduceOp::Sum, products, {3}), subshape(products.shape(), 0, 3));
  if (!layer.bias) return y;
  const Value bias = expect_shape(layer.bias, {w.dim(0), w.dim(1)}, "the bias has shape {}, but the weights need {}");
  return y + widened(gather(bias, 0, chosen));
}

Values grouped_product(NodeContext& node) {
  const Value x = node.input(0, 2);
  const Value w = node.flag("transB") ? node.input(1, 3) : transposed(node.input(1, 3));
  const Value groups = checked_positions(expect_shape(node.input(2), {x.dim(0), node.input(2, 2).dim(1)},
                                                      "the indices have shape {}, but the rows need {}"),
                                         w.dim(0));
  return {cast(through_experts(x, {w, node.optional_input(3)}, groups), x.dtype())};
}

// Of a matrix. For SwiGLU, its columns alternate between a gate and what that gates.
Value expert_activation(NodeContext& node, Value x) {
  const std::string_view kind = node.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const float alpha = node.real("activation_alpha", 1);
  const float beta = node.real("activation_beta", 0);
  const float limit = node.real("swiglu_limit", std::numeric_limits<float>::infinity());
  const bool alternates = node.integer("swiglu_fusion", 0) == 1;
  if (node.flag("swiglu_limit_after_activation") || (kind == "swiglu" && !alternates))
    fail(ErrorCode::Unsupported, "SwiGLU needs swiglu_fusion 1, and its limit before the activation");
  if (kind == "relu") return maximum(x, 0.0);
  if (kind == "silu") return x * sigmoid(x);
  if (kind == "identity") return x;
  if (kind == "gelu") return activate({ActivationKind::GeluTanh}, x);
  const Dim pairs = floor_div(x.dim(1), 2);
  x.builder().require(is_equal(2 * pairs, x.dim(1)), "SwiGLU cannot pair {} columns", {{x.dim(1)}});
  const Value gate = minimum(slice(x, 1, 0, pairs, 2), limit);
  return gate * sigmoid(gate * alpha) * (clip(slice(x, 1, 1, pairs, 2), -limit, limit) + beta);
}

// The input 1 scores the experts for each token. Without `shares`, the softmax of the scores weighs them.
Values mix_experts(NodeContext& node, const ExpertLayer& first, const ExpertLayer& second, Value shares) {
  Builder& builder = node.builder();
  if (node.flag("use_sparse_mixer")) fail(ErrorCode::Unsupported, "use_sparse_mixer is not supported");
  const Value x = node.input(0, 2);
  const Dim tokens = product(subshape(x.shape(), 0, x.rank() - 1));
  const Dim experts = first.weights.dim(0);
  const Dim k = node.as_size(node.integer("k", 1));
  builder.require(min(is_at_most(1, k), is_at_most(k, experts)), "k is {}, but there are {} experts", {{k}, {experts}});
  const auto by_token = [&](Value routing) {
    return widened(expect_shape(routing, {tokens, experts}, "the router gives the shape {}, but the tokens need {}"));
  };
  const Value scores = by_token(node.input(1));
  const Value chosen = sort_order(scores, true, k);
  shares = take(flat(shares ? by_token(shares) : softmax(scores)), 0,
                along_axis(builder.iota(tokens), 0, 2) * builder.size(experts) + chosen);
  if (node.flag("normalize_routing_weights")) {
    const Value total = reduce(ReduceOp::Sum, shares, {1});
    shares = shares / where(equal(total, 0.0), 1.0, total);
  }

  const Value inner = through_experts(reshape(x, {tokens, x.dim(-1)}), first, chosen);
  const Value rows = expert_activation(node, reshape(inner, {tokens * k, inner.dim(2)}));
  const Value weights = expect_shape(second.weights, {experts, x.dim(-1), rows.dim(1)},
                                     "the second layer has shape {}, but the first needs {}");
  const Value outer = through_experts(rows, {weights, second.bias}, reshape(chosen, {tokens * k, 1}));
  const Value y = reduce(ReduceOp::Sum, reshape(outer, {tokens, k, x.dim(-1)}) * with_unit_axis(shares, 2), {1});
  return {cast(reshape(y, x.shape()), x.dtype())};
}

Values mixture_of_experts(NodeContext& node) {
  return mix_experts(node, {node.input(2, 3), node.optional_input(3)}, {node.input(4, 3), node.optional_input(5)}, {});
}

// `which` is 0 or 1. There is a scale for each output, or for each block of its inputs.
ExpertLayer quantised_layer(NodeContext& node, size_t which) {
  const int64_t bits = node.integer(which == 0 ? "fc1_expert_weight_bits" : "fc2_expert_weight_bits",
                                    node.integer("expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorCode::Unsupported, "only 2, 4 and 8 bits are supported");
  const size_t first = 2 + (3 * which);
  const Value bytes = node.input(first, 3);
  const Shape shape{bytes.dim(0), bytes.dim(1), bytes.dim(2) * (8 / bits)};
  const int64_t block = node.integer("block_size", 0);
  const bool has_blocks = block > 0 && node.input(first + 1).rank() == 3;
  const Shape grid = with_dim(shape, 2, has_blocks ? ceil_div(shape[2], block) : 1);
  const auto per_weight = [&](Value x) {
    x = reshape(expect_shape(flat(x), {product(grid)}, "a parameter has {} elements, but the weights need {}"), grid);
    return has_blocks ? repeated_in_blocks(x, 2, block, shape[2]) : x;
  };
  Value zero_point = node.builder().scalar(DType::U8, 1 << (bits - 1));
  if (const Value given = node.optional_input(11 + which)) {
    zero_point = per_weight(has_blocks ? unpacked(given, grid[0] * grid[1], bits, grid[2])
                                       : unpacked(given, grid[0], bits, grid[1]));
  }
  const Value codes = reshape(unpacked(bytes, shape[0] * shape[1], bits, shape[2]), shape);
  return {dequantise(codes, {per_weight(node.input(first + 1)), zero_point}), node.optional_input(first + 2)};
}

Values quantised_experts(NodeContext& node) {
  node.ignore("accuracy_level");  // permits less accuracy
  node.ignore("fc3_expert_weight_bits");
  node.choice("quant_type", {"int"});
  // By default the layout is that of the provider which the model was made for. CUDA's takes only half types.
  const int64_t packing = node.integer("weights_prepacked", -1);
  if (packing > 0 || (packing < 0 && is_half(node.input(0).dtype()))) {
    fail(ErrorCode::Unsupported,
         "its weights may be packed for ONNX Runtime's CUDA kernels; export it with weights_prepacked 0");
  }
  const ExpertLayer first = quantised_layer(node, 0);
  return mix_experts(node, first, quantised_layer(node, 1), node.optional_input(14));
}

}  // namespace

Operators expert_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"GroupedMatMul", grouped_product},
      {"com.microsoft.MoE", mixture_of_experts},
      {"com.microsoft.QMoE", quantised_experts},
  });
  return kRows;
}

}  // namespace keel::onnx
