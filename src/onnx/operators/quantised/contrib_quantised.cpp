// The com.microsoft operators whose weights are quantised, and which compute in floats.
#include <algorithm>
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/quantised/quantised_values.h"

namespace keel::onnx {
namespace {

using Codebook = std::array<float, 16>;

// The 4-bit formats of bitsandbytes, by quant_type: FP4, and NF4, whose values are quantiles of the normal
// distribution.
constexpr std::array<Codebook, 2> kCodebooks{{
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F,
     -1.0F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F, 0.1609302F,
     0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
}};

Values matmul_bnb4(NodeContext& node) {
  node.ignore("training_mode");
  const Dim k = node.as_size(node.required<int64_t>("K"));
  const Dim n = node.as_size(node.required<int64_t>("N"));
  const Codebook& codebook = kCodebooks.at(to_axis(node.required<int64_t>("quant_type"), 2));
  const Value values = node.builder().constant(Tensor::of<float>(DType::F32, {16}, {codebook.begin(), codebook.end()}));
  const Value bytes = expect_shape(flat(node.input(1)), {ceil_div(n * k, 2)}, "its weights have {} bytes, not {}");
  const Value codes = slice(flat(reversed(unpacked(bytes, bytes.size(), 4, 2), 1)), 0, 0, n * k);
  const Value scales =
      repeated_in_blocks(cast(flat(node.input(2)), DType::F32), 0, node.required<int64_t>("block_size"), n * k);
  const Value weights = cast(reshape(take(values, 0, cast(codes, DType::I64)) * scales, {n, k}), node.input(0).dtype());
  return {matrix_product(node.input(0, 1), node.flag("transB", true) ? transposed(weights) : weights)};
}

// Only the rows that are gathered are expanded, so the table stays small.
Values gather_block_quantised(NodeContext& node) {
  Builder& builder = node.builder();
  const Value data = node.input(0, 1);
  const int axis = to_axis(node.integer("gather_axis", 0), data.rank());
  const int blocked = to_axis(node.integer("quantize_axis", 1), data.rank());
  int64_t block = node.integer("block_size", 128);
  if (block == 0) block = std::max<int64_t>(fixed_size(data.dim(blocked), "the quantised axis's size"), 1);
  const int64_t bits = node.integer("bits", 4);
  const bool is_packed = data.dtype() == DType::U8;
  if (block < 1 || (is_packed && bits != 2 && bits != 4 && bits != 8))
    fail(ErrorCode::InvalidModel, "it has blocks of {} with {} bits", block, bits);
  if (is_packed && (axis == blocked || blocked != data.rank() - 1))
    fail(ErrorCode::Unsupported, "uint8 data must be quantised along its last axis and gathered along another");
  const Dim length = data.dim(blocked) * (is_packed ? 8 / bits : 1);
  const Shape blocks = with_dim(data.shape(), blocked, ceil_div(length, block));
  // An index out of range gathers a scale of 0, and so gives zeros, as the operator's definition says.
  const Value indices = cast(node.input(1), DType::I64);
  const Value from_start = where(less(indices, 0.0), indices + builder.size(data.dim(axis)), indices);
  const Value positions = where(both(at_most(0.0, from_start), less(from_start, builder.size(data.dim(axis)))),
                                from_start, builder.size(-block));
  const auto fields = [&](Value rows, const Dim& count) {
    const int last = rows.rank() - 1;
    return reshape(unpacked(rows, product(subshape(rows.shape(), 0, last)), bits, count),
                   with_dim(rows.shape(), last, count));
  };
  const auto per_element = [&](size_t index, bool has_fields) {
    const Shape shape = has_fields ? with_dim(blocks, blocked, ceil_div(blocks[blocked] * bits, 8)) : blocks;
    const Value all = broadcast(node.input(index, data.rank()), shape);
    if (axis == blocked) return gather(all, axis, positions / builder.size(block));
    const Value rows = gather(all, axis, positions);
    return repeated_in_blocks(has_fields ? fields(rows, blocks[blocked]) : rows,
                              blocked < axis ? blocked : blocked + positions.rank() - 1, block, length);
  };
  Value zero_point = is_packed ? builder.scalar(DType::U8, 1 << (bits - 1)) : Value();
  if (node.has_input(3)) zero_point = per_element(3, is_packed);
  const Value rows = gather(data, axis, positions);
  return {cast(dequantise(is_packed ? fields(rows, length) : rows, {per_element(2, false), zero_point}),
               node.input(2).dtype())};
}

Values quantised_embed_norm(NodeContext& node) {
  Values inputs{node.input(0), node.optional_input(1)};
  for (size_t index = 2; index < 7; ++index) {
    // A table that is left out may still have its parameters.
    node.ignore_input(index + 6);
    node.ignore_input(index + 11);
    inputs.push_back(node.has_input(index)
                         ? dequantise(node.input(index), {node.scalar_input(index + 6), node.scalar_input(index + 11)})
                         : Value());
  }
  inputs.push_back(node.optional_input(7));
  return node.lower_as("com.microsoft.EmbedLayerNormalization", inputs);
}

}  // namespace

Operators contrib_quantised_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.MatMulBnb4", matmul_bnb4},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantised},
      {"com.microsoft.QEmbedLayerNormalization", quantised_embed_norm},
  });
  return kRows;
}

}  // namespace keel::onnx
