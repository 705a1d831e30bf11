// Mixtures of experts, and the product in which each row chooses its matrices.
#include <array>
#include <limits>

#include "ir/decompose.h"
#include "ir/expert_product.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/float4_experts.h"
#include "onnx/operators/quantised/quantised_values.h"
#include "onnx/operators/tensor/coded_types.h"

namespace keel::onnx {
namespace {

// The operands of ir/expert_product.h that belong to the experts.
struct ExpertLayer {
  Value weights, bias;
  int64_t bits = 0;
  Value scales, zero_points;
  bool is_in_mma_order = false;  // see without_tiles()
  bool is_float4 = false;

  [[nodiscard]] Dim inputs() const { return bits == 0 ? weights.dim(2) : weights.dim(2) * weights.dim(3) * (8 / bits); }
};

ExpertLayer float_layer(Value weights, Value bias) {
  if (weights.rank() != 3) fail(ErrorCode::InvalidModel, "it needs a stack of matrices, not {}", weights.type());
  return {weights, bias};
}

// ONNX Runtime's CUDA kernels take each matrix in tiles of 16 / bits outputs by 64 inputs. This puts the tiles' rows
// back in place. Within those, the inputs stay in the order of in_mma_order(), which is cheaper to give the input.
constexpr int64_t kMmaTileInputs = 64;

Value without_tiles(Value bytes, const Dim& outputs, const Dim& inputs, int64_t bits) {
  const int64_t rows = 16 / bits;
  const Shape tiles{bytes.dim(0), floor_div(outputs, rows), floor_div(inputs, kMmaTileInputs), rows,
                    kMmaTileInputs * bits / 8};
  bytes.builder().require(is_equal(product(tiles), bytes.size()), "prepacked weights of shape {} are not whole tiles",
                          {bytes.shape()});
  return move_axis(reshape(bytes, tiles), 3, 2);
}

// In each run of four words, half h of word w holds the inputs 2w + h, 2w + h + 8, and so on.
Value in_mma_order(Value x, int64_t bits) {
  const Value runs = reshape(x, {x.dim(0), floor_div(x.dim(1), 128 / bits), 16 / bits, 8});
  return reshape(transposed(runs), x.shape());
}

// [row, choice, output]
Value through_experts(Value x, const ExpertLayer& layer, Value chosen, const std::optional<Swiglu>& swiglu = {}) {
  const Value w = layer.weights;
  x = expect_shape(x, {x.dim(0), layer.inputs()}, "the input has shape {}, but the weights need {}");
  if (layer.is_in_mma_order) x = in_mma_order(x, layer.bits);
  const Value bias =
      layer.bias ? expect_shape(layer.bias, {w.dim(0), w.dim(1)}, "the bias has shape {}, but the weights need {}")
                 : Value();
  if (swiglu)
    x.builder().require(is_equal(2 * floor_div(w.dim(1), 2), w.dim(1)), "SwiGLU cannot pair {} columns", {{w.dim(1)}});
  ExpertProduct form;
  form.bits = layer.bits;
  form.is_float4 = layer.is_float4;
  form.swiglu = swiglu;
  return expert_product(form, {x, chosen, w, layer.scales, layer.zero_points, bias});
}

Values grouped_product(NodeContext& node) {
  const Value x = node.input(0, 2);
  const Value w = node.flag("transB") ? node.input(1, 3) : transposed(node.input(1, 3));
  const Value groups = checked_positions(expect_shape(node.input(2), {x.dim(0), node.input(2, 2).dim(1)},
                                                      "the indices have shape {}, but the rows need {}"),
                                         w.dim(0));
  node.builder().require(is_at_most(min(groups.size(), 1), w.dim(0)), "it has no matrices to choose from");
  // A bad index fails the run only at its end, and the product reads its matrices unguarded.
  const Value chosen = minimum(maximum(groups, 0.0), node.builder().size(w.dim(0) - 1));
  return {cast(through_experts(x, float_layer(w, node.optional_input(3)), chosen), x.dtype())};
}

// [row, choice, output], in the type of x.
Value activated_by_experts(NodeContext& node, Value x, const ExpertLayer& layer, Value chosen) {
  const std::string_view kind = node.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const float alpha = node.real("activation_alpha", 1);
  const float beta = node.real("activation_beta", 0);
  const float limit = node.real("swiglu_limit", std::numeric_limits<float>::infinity());
  const bool alternates = node.integer("swiglu_fusion", 0) == 1;
  if (node.flag("swiglu_limit_after_activation") || (kind == "swiglu" && !alternates))
    fail(ErrorCode::Unsupported, "SwiGLU needs swiglu_fusion 1, and its limit before the activation");
  if (kind == "swiglu") return through_experts(x, layer, chosen, Swiglu{alpha, beta, limit});
  Value y = through_experts(x, layer, chosen);
  if (kind == "relu") y = maximum(y, 0.0);
  if (kind == "silu") y = y * sigmoid(y);
  if (kind == "gelu") y = activate({ActivationKind::GeluTanh}, y);
  return cast(y, x.dtype());
}

// The input 1 scores the experts for each token. Without `weights`, the softmax of the scores weighs them.
Values mix_experts(NodeContext& node, const ExpertLayer& first, const ExpertLayer& second, Value weights) {
  Builder& builder = node.builder();
  if (node.flag("use_sparse_mixer")) fail(ErrorCode::Unsupported, "use_sparse_mixer is not supported");
  const Value x = node.input(0, 2);
  const Dim tokens = product(subshape(x.shape(), 0, x.rank() - 1));
  const Dim experts = first.weights.dim(0);
  const Dim k = node.as_size(node.integer("k", 1));
  builder.require(min(is_at_most(1, k), is_at_most(k, experts)), "k is {}, but there are {} experts", {{k}, {experts}});
  const auto by_token = [&](Value scores) {
    return expect_shape(scores, {tokens, experts}, "the router gives the shape {}, but the tokens need {}");
  };
  const Value scores = by_token(node.input(1));
  ExpertRouting routing;
  routing.count = k.value();
  routing.normalises = node.flag("normalize_routing_weights");
  const Values routes = route_to_experts(routing, scores, weights ? cast(by_token(weights), scores.dtype()) : Value());
  const Value chosen = routes[0];
  const Value shares = routes[1];

  const Value inner = activated_by_experts(node, reshape(x, {tokens, x.dim(-1)}), first, chosen);
  const Value rows = reshape(inner, {tokens * k, inner.dim(2)});
  const Shape shape{second.weights.dim(0), second.weights.dim(1), second.inputs()};
  builder.require(min(is_equal(shape[0], experts), is_equal(shape[1], x.dim(-1))),
                  "the second layer has shape {}, but the first needs {}", {shape, {experts, x.dim(-1), rows.dim(1)}});
  const Value outer = through_experts(rows, second, reshape(chosen, {tokens * k, 1}));
  const Value y = reduce(ReduceOp::Sum, reshape(outer, {tokens, k, x.dim(-1)}) * with_unit_axis(shares, 2), {1});
  return {cast(reshape(y, x.shape()), x.dtype())};
}

Values mixture_of_experts(NodeContext& node) {
  return mix_experts(node, float_layer(node.input(2), node.optional_input(3)),
                     float_layer(node.input(4), node.optional_input(5)), {});
}

// `which` is 0 or 1. There is a scale for each output, or for each block of its inputs.
ExpertLayer quantised_layer(NodeContext& node, size_t which, bool is_prepacked) {
  const int64_t bits = node.integer(which == 0 ? "fc1_expert_weight_bits" : "fc2_expert_weight_bits",
                                    node.integer("expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorCode::Unsupported, "only 2, 4 and 8 bits are supported");
  const size_t first = 2 + (3 * which);
  Value bytes = node.input(first, 3);
  if (bytes.dtype() != DType::U8 || bytes.rank() != 3)
    fail(ErrorCode::InvalidModel, "it needs a stack of uint8 matrices, not {}", bytes.type());
  const Dim outputs = is_prepacked ? node.input(first + 1, 2).dim(1) : bytes.dim(1);
  const Dim inputs =
      (is_prepacked ? floor_div(bytes.dim(1) * bytes.dim(2), max(outputs, 1)) : bytes.dim(2)) * (8 / bits);
  const int64_t block_size = node.integer("block_size", 0);
  const bool has_blocks = block_size > 0 && node.input(first + 1).rank() == 3;
  const int64_t unit = (is_prepacked ? 128 : 8) / bits;
  if (has_blocks && block_size % unit != 0)
    fail(ErrorCode::InvalidModel, "block_size is {}, not a multiple of {}", block_size, unit);
  const Dim block = has_blocks ? block_size : inputs;
  const Shape grid{bytes.dim(0), outputs, has_blocks ? floor_div(inputs, block) : 1};
  node.builder().require(is_equal(grid[2] * block, inputs), "blocks of {} do not divide {} inputs",
                         {{block}, {inputs}});
  const auto per_block = [&](Value x) {
    return reshape(expect_shape(flat(x), {product(grid)}, "a parameter has {} elements, but the weights need {}"),
                   grid);
  };
  Value zero_points = node.optional_input(11 + which);
  if (zero_points) {
    zero_points = per_block(has_blocks ? unpacked(zero_points, grid[0] * grid[1], bits, grid[2])
                                       : unpacked(zero_points, grid[0], bits, grid[1]));
  }
  if (is_prepacked) bytes = without_tiles(bytes, outputs, inputs, bits);
  return {.weights = reshape(bytes, spliced(grid, 3, 3, {floor_div(block, 8 / bits)})),
          .bias = node.optional_input(first + 2),
          .bits = bits,
          .scales = per_block(node.input(first + 1)),
          .zero_points = zero_points,
          .is_in_mma_order = is_prepacked};
}

// MXFP4 has a power of two for each 32 inputs of an output, and a factor for each expert.
ExpertLayer float4_layer(NodeContext& node, size_t which) {
  constexpr int64_t kBlock = 32;
  for (const char* name : {"expert_weight_bits", which == 0 ? "fc1_expert_weight_bits" : "fc2_expert_weight_bits"}) {
    if (node.integer(name, 4) != 4) fail(ErrorCode::InvalidModel, "with fp4 weights, {} must be 4", name);
  }
  if (const int64_t block = node.integer("block_size", 0); block > 0 && block != kBlock)
    fail(ErrorCode::InvalidModel, "with fp4 weights, block_size must be {}", kBlock);
  const size_t first = 2 + (3 * which);
  const Tensor bytes = node.constant_input(first);
  const std::vector<int64_t>& stored = bytes.shape();
  if (bytes.dtype() != DType::U8 || stored.size() != 3 || stored[1] % kBlock != 0) {
    fail(ErrorCode::InvalidModel, "fp4 weights must be uint8 [experts, inputs, outputs / 2] in whole blocks, not {}",
         node.input(first).type());
  }
  const Shape grid{stored[0], 2 * stored[2], stored[1] / kBlock};
  const Value exponents =
      expect_shape(node.input(first + 1), grid, "the scales have shape {}, but the weights need {}");
  if (exponents.dtype() != DType::F8E8M0 && exponents.dtype() != DType::U8)
    fail(ErrorCode::InvalidModel, "the scales of fp4 weights must be float8e8m0, not {}", exponents.dtype());
  const Value factors =
      expect_shape(node.input(15 + which), {grid[0]}, "the global scales have shape {}, but the weights need {}");
  return {
      .weights = reshape(node.builder().constant(with_fields_transposed(bytes)), spliced(grid, 3, 3, {kBlock / 2})),
      .bias = node.optional_input(first + 2),
      .bits = 4,
      .scales = convert_type(cast(exponents, DType::F8E8M0), DType::F32) * along_axis(cast(factors, DType::F32), 0, 3),
      .is_float4 = true};
}

// By default the layout is that of the provider which the model was made for. CUDA's takes only half types, and its
// exporters give it the shape [expert, input, output].
bool has_prepacked_weights(NodeContext& node) {
  const int64_t packing = node.integer("weights_prepacked", -1);
  if (packing < -1 || packing > 1) fail(ErrorCode::InvalidModel, "weights_prepacked is {}", packing);
  if (packing >= 0 || !is_half(node.input(0).dtype())) return packing == 1;
  const auto has_outputs_first = [&](size_t index) {
    return node.input(index, 3).dim(1) == node.input(index + 1, 2).dim(1);
  };
  if (has_outputs_first(2) && has_outputs_first(5)) {
    fail(ErrorCode::Unsupported,
         "its shapes do not tell whether its weights are packed for ONNX Runtime's CUDA kernels; set weights_prepacked "
         "to 0 or 1");
  }
  return true;
}

Values quantised_experts(NodeContext& node) {
  node.ignore("accuracy_level");  // permits less accuracy
  node.ignore("fc3_expert_weight_bits");
  const bool is_float4 = node.choice("quant_type", {"int", "fp4"}) == "fp4";
  if (is_float4) node.ignore("weights_prepacked");  // as specified
  const bool is_prepacked = !is_float4 && has_prepacked_weights(node);
  const auto layer = [&](size_t which) {
    return is_float4 ? float4_layer(node, which) : quantised_layer(node, which, is_prepacked);
  };
  const ExpertLayer first = layer(0);
  return mix_experts(node, first, layer(1), node.optional_input(14));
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
