// Quantising, and the operators that work on quantised values. Integer results are exact.
#include <array>

#include "ir/decompose.h"
#include "ir/packed_weights.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/sliding_window.h"
#include "onnx/operators/quantised/quantised_values.h"
#include "onnx/operators/tensor/coded_types.h"

namespace keel::onnx {
namespace {

// The parameters of QuantizeLinear and DequantizeLinear: for the whole of x, along one axis, or in blocks along it.
Quantisation laid_over(NodeContext& node, Value x) {
  const int64_t axis = node.integer("axis", 1);
  const int64_t block = node.integer("block_size", 0);
  const auto laid = [&](Value parameter) {
    if (!parameter || parameter.rank() == 0) return parameter;
    const int along = to_axis(axis, x.rank());
    if (block == 0) return along_axis(parameter, along, x.rank());
    if (parameter.rank() != x.rank()) fail(ErrorCode::InvalidModel, "parameters in blocks need the input's rank");
    return repeated_in_blocks(parameter, along, block, x.dim(along));
  };
  const Quantisation given = quantisation_at(node, 1);
  if (given.scale.rank() == 0 && given.zero_point) return {given.scale, node.scalar_input(2)};
  return {laid(given.scale), laid(given.zero_point)};
}

DType output_type(NodeContext& node, DType otherwise) {
  const int64_t number = node.integer("output_dtype", 0);
  return number != 0 ? element_type(number) : otherwise;
}

Values quantise_linear(NodeContext& node) {
  const int64_t precision = node.integer("precision", 0);
  Value x = node.input(0);
  Quantisation quantisation = laid_over(node, x);
  if (precision != 0) {
    x = cast(x, element_type(precision));
    quantisation.scale = convert_type(quantisation.scale, x.dtype());
  }
  const DType to = output_type(node, node.has_input(2) ? node.input(2).dtype() : DType::U8);
  return {quantise(x, quantisation, to, node.flag("saturate", true))};
}

Values dequantise_linear(NodeContext& node) {
  const DType scale = node.input(1).dtype();
  return {cast(dequantise(node.input(0), laid_over(node, node.input(0))),
               output_type(node, is_float(scale) ? scale : DType::F32))};
}

Values dynamic_quantise(NodeContext& node) { return quantise_dynamically(node.input(0)); }

Values matmul_integer(NodeContext& node) {
  return {integer_product(node.input(0, 1), node.optional_input(2), node.input(1, 1), node.optional_input(3))};
}

Value rescaled(Value sums, Value a_scale, Value b_scale) {
  return cast(sums, DType::F32) * (cast(a_scale, DType::F32) * cast(b_scale, DType::F32));
}

Value scaled_product(Value a, const Quantisation& of_a, Value b, const Quantisation& of_b) {
  return rescaled(integer_product(a, of_a.zero_point, b, of_b.zero_point), by_row(of_a.scale, a), of_b.scale);
}

// To the parameters at `index`. Without a zero point the type is `otherwise`.
Values requantised(NodeContext& node, Value y, size_t index, DType otherwise) {
  const Quantisation quantisation = quantisation_at(node, index);
  return {quantise(y, quantisation, quantisation.zero_point ? quantisation.zero_point.dtype() : otherwise)};
}

Values quantised_matmul(NodeContext& node) {
  return requantised(
      node, scaled_product(node.input(0, 1), quantisation_at(node, 1), node.input(3, 1), quantisation_at(node, 4)), 6,
      DType::U8);
}

Value integer_convolution(NodeContext& node, Value x, Value x_zero_point, Value w, Value w_zero_point, Value bias) {
  if (w_zero_point) w_zero_point = along_axis(w_zero_point, 0, w.rank());
  return convolve(node, centred(x, x_zero_point), centred(w, w_zero_point), bias);
}

Values conv_integer(NodeContext& node) {
  return {integer_convolution(node, node.input(0, 3), node.optional_input(2), node.input(1, 3), node.optional_input(3),
                              {})};
}

Values quantised_conv(NodeContext& node) {
  const Quantisation of_x = quantisation_at(node, 1);
  const Quantisation of_w = quantisation_at(node, 4);
  const bool is_channels_last = node.flag("channels_last");  // only in ONNX Runtime's own form
  const Value x = is_channels_last ? channels_first(node.input(0, 3)) : node.input(0, 3);
  const Value sums =
      integer_convolution(node, x, of_x.zero_point, node.input(3, 3), of_w.zero_point, node.optional_input(8));
  const Value y =
      requantised(node, rescaled(sums, of_x.scale, along_axis(of_w.scale, 1, sums.rank())), 6, DType::U8)[0];
  return {is_channels_last ? channels_last(y) : y};
}

Values matmul_integer_to_float(NodeContext& node) {
  const Value y = scaled_product(node.input(0, 1), {node.input(2), node.optional_input(4)}, node.input(1, 1),
                                 {node.input(3), node.optional_input(5)});
  return {cast(plus_optional(y, node.optional_input(6)), node.input(2).dtype())};
}

Values dynamic_matmul(NodeContext& node) {
  const Values a = quantise_dynamically(node.input(0, 1));
  return {plus_optional(scaled_product(a[0], {a[1], a[2]}, node.input(1, 1), quantisation_at(node, 2)),
                        node.optional_input(4))};
}

Values matmul_n_bits(NodeContext& node) {
  constexpr int64_t kInt8Level = 4;
  const bool allows_int8 = node.integer("accuracy_level", 0) == kInt8Level;
  if (node.integer("weight_prepacked", 0) != 0)
    fail(ErrorCode::Unsupported,
         "its weights are packed for ONNX Runtime's CUDA kernels; export it without weight_prepacked");
  const Value a = node.input(0, 1);
  const auto k = node.required<int64_t>("K");
  const auto n = node.required<int64_t>("N");
  const auto block = node.required<int64_t>("block_size");
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorCode::Unsupported, "only 2, 4 and 8 bits are supported");
  if (k < 1 || n < 1 || block < 1) fail(ErrorCode::InvalidModel, "K, N and block_size must be positive");
  if (block % 16 != 0) fail(ErrorCode::InvalidModel, "block_size is {}, not a multiple of 16", block);
  // Empty weights stand for a projection that is left out, as a LoRA adapter's is until one is given.
  if (const Dim is_omitted = is_equal(node.input(1).size(), 0);
      !node.builder().assume(1 - is_omitted) && is_omitted == 1) {
    for (size_t parameter = 2; parameter < 5; ++parameter) node.ignore_input(parameter);
    return {plus_optional(blank(node.builder(), {a.dtype(), with_dim(a.shape(), a.rank() - 1, n)}),
                          node.optional_input(5))};
  }
  const Dim blocks = ceil_div(Dim(k), Dim(block));
  const auto per_block = [&](Value x) {
    x = expect_shape(flat(x), {blocks * n}, "a parameter has {} elements, but the blocks need {}");
    return reshape(x, {n, blocks});
  };
  Value zero_points = node.optional_input(3);
  if (zero_points)
    zero_points = per_block(is_float(zero_points.dtype()) ? zero_points : unpacked(zero_points, n, bits, blocks));
  const Value scales = per_block(node.input(2));
  const Value bytes = reshape(packed_rows(node.input(1), blocks * n, bits, block), {n, blocks, block / 8 * bits});
  const Value x =
      expect_shape(a, with_dim(a.shape(), a.rank() - 1, k), "the input has shape {}, but the weights need {}");
  const Value rows = a.rank() == 1 ? with_unit_axis(x, 0) : x;
  Value y;
  if (node.has_input(4)) {
    // Each position along K names its own block.
    const Value groups =
        checked_positions(expect_shape(flat(node.input(4)), {k}, "g_idx has shape {}, not {}"), blocks);
    const Value fields = cast(slice(reshape(bit_fields(bytes, bits), {n, blocks * block}), 1, 0, k), DType::F32);
    const Value centre =
        zero_points ? take(cast(zero_points, DType::F32), 1, groups) : scalar_like(fields, 1 << (bits - 1));
    y = dot(cast(rows, DType::F32), (fields - centre) * take(cast(scales, DType::F32), 1, groups));
  } else {
    y = dot(rows, expanded_weights({bits, allows_int8}, bytes, scales, zero_points, {a.dtype(), {n, k}}));
  }
  const Value bias = node.has_input(5) ? cast(node.input(5), y.dtype()) : Value();
  return {cast(plus_optional(reshape(y, with_dim(a.shape(), a.rank() - 1, n)), bias), a.dtype())};
}

Values quantised_gemm(NodeContext& node) {
  const Quantisation of_a = quantisation_at(node, 1);
  const Quantisation of_b = quantisation_at(node, 4);
  const auto matrix = [&](size_t index, std::string_view flag) {
    return node.flag(flag) ? transposed(node.input(index, 2)) : node.input(index, 2);
  };
  Value sums = integer_product(matrix(0, "transA"), of_a.zero_point, matrix(3, "transB"), of_b.zero_point);
  if (node.has_input(6)) sums = sums + node.input(6);
  const Value y = rescaled(sums, of_a.scale * node.real("alpha", 1), of_b.scale);
  node.ignore_input(8);  // a zero point means nothing without its scale
  return node.has_input(7) ? requantised(node, y, 7, node.input(0).dtype()) : Values{y};
}

// The rest dequantise, compute as the float operator does, and quantise again.

Value dequantised_input(NodeContext& node, size_t index) {
  return dequantise(node.input(index), quantisation_at(node, index + 1));
}

template <MapOp kOp>
Values quantised_binary(NodeContext& node) {
  return requantised(node, binary(kOp, dequantised_input(node, 0), dequantised_input(node, 3)), 6,
                     node.input(0).dtype());
}

Values like_float_operator(NodeContext& node, std::string_view name) {
  const bool is_channels_last = node.flag("channels_last");
  const Value x = dequantised_input(node, 0);
  if (is_channels_last && x.rank() < 3) fail(ErrorCode::InvalidModel, "the input needs at least 3 axes");
  const Value y = node.lower_as(name, {is_channels_last ? channels_first(x) : x})[0];
  return requantised(node, is_channels_last ? channels_last(y) : y, 3, node.input(0).dtype());
}

Values quantised_sigmoid(NodeContext& node) { return like_float_operator(node, "Sigmoid"); }
Values quantised_leaky_relu(NodeContext& node) { return like_float_operator(node, "LeakyRelu"); }
Values quantised_average_pool(NodeContext& node) { return like_float_operator(node, "AveragePool"); }
Values quantised_global_average_pool(NodeContext& node) { return like_float_operator(node, "GlobalAveragePool"); }

Values quantised_softmax(NodeContext& node) {
  const Value x = dequantised_input(node, 0);
  const int axis = to_axis(node.integer("axis", -1), x.rank());
  // Softmax before opset 13 takes all the axes from `axis` on.
  const int end = node.required<int64_t>("opset") < 13 ? x.rank() : axis + 1;
  const Value rows = reshape(x, {product(subshape(x.shape(), 0, axis)), product(subshape(x.shape(), axis, end)),
                                 product(subshape(x.shape(), end, x.rank()))});
  return requantised(node, reshape(transposed(softmax(transposed(rows))), x.shape()), 3, node.input(0).dtype());
}

Values quantised_concat(NodeContext& node) {
  Values parts;
  for (size_t index = 2; parts.empty() || node.has_input(index); index += 3)
    parts.push_back(dequantised_input(node, index));
  return requantised(node, node.lower_as("Concat", parts)[0], 0, DType::U8);
}

Values quantised_where(NodeContext& node) {
  return requantised(node, where(node.input(0), dequantised_input(node, 1), dequantised_input(node, 4)), 7, DType::U8);
}

}  // namespace

Operators quantisation_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"QuantizeLinear", quantise_linear},
      {"DequantizeLinear", dequantise_linear},
      {"DynamicQuantizeLinear", dynamic_quantise},
      {"MatMulInteger", matmul_integer},
      {"QLinearMatMul", quantised_matmul},
      {"ConvInteger", conv_integer},
      {"QLinearConv", quantised_conv},
      {"com.microsoft.QLinearConv", quantised_conv},
      {"com.microsoft.QuantizeLinear", quantise_linear},
      {"com.microsoft.DequantizeLinear", dequantise_linear},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
      {"com.microsoft.QGemm", quantised_gemm},
      {"com.microsoft.QLinearAdd", quantised_binary<MapOp::Add>},
      {"com.microsoft.QLinearMul", quantised_binary<MapOp::Mul>},
      {"com.microsoft.QLinearSigmoid", quantised_sigmoid},
      {"com.microsoft.QLinearLeakyRelu", quantised_leaky_relu},
      {"com.microsoft.QLinearSoftmax", quantised_softmax},
      {"com.microsoft.QLinearAveragePool", quantised_average_pool},
      {"com.microsoft.QLinearGlobalAveragePool", quantised_global_average_pool},
      {"com.microsoft.QLinearConcat", quantised_concat},
      {"com.microsoft.QLinearWhere", quantised_where},
  });
  return kRows;
}

}  // namespace keel::onnx
