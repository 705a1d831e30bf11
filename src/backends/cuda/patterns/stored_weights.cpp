#include "backends/cuda/patterns/stored_weights.h"

#include "base/checked.h"
#include "ir/decompose.h"
#include "ir/packed_weights.h"

namespace keel::cuda {
namespace {

Value first_fields(Value bytes, int64_t bits, const Dim& count) { return slice(bit_fields(bytes, bits), 1, 0, count); }

// The bytes from which the importer unpacks these zero points. The builder merges equal nodes, so unpacking the right
// ones again gives the same value.
Value before_unpacking(Value zero_points, int64_t bits) {
  Value source = zero_points;
  while (source.node() != nullptr &&
         (is_view(source.node()->op) || source.is_map(MapOp::And) || source.is_map(MapOp::ShiftRight)))
    source = source.operand(0);
  const Shape shape{zero_points.dim(0), ceil_div(zero_points.dim(1) * bits, 8)};
  if (source.dtype() != DType::U8 || source.size() != keel::product(shape)) return {};
  source = reshape(source, shape);
  return first_fields(source, bits, zero_points.dim(1)) == zero_points ? source : Value();
}

StoredWeights from_composite(const Values& operands, int64_t bits, DType dtype) {
  const Value bytes = operands[PackedWeights::kBytes];
  const Value zero_points = operands[PackedWeights::kZeroPoints];
  StoredWeights weights{{bits, bytes.dim(2).value() * 8 / bits, bytes.dim(1).value(), static_cast<bool>(zero_points)},
                        bytes,
                        cast(operands[PackedWeights::kScales], dtype)};
  if (!zero_points) return weights;
  if (is_float(zero_points.dtype())) {
    weights.zero_points = cast(zero_points, dtype);
  } else {
    const Value packed = before_unpacking(zero_points, bits);
    weights.zero_points = packed ? packed : zero_points;
    weights.format.zero_bits = packed ? bits : 8;
  }
  return weights;
}

}  // namespace

bool StoredWeights::is_constant() const {
  return bytes.is_constant() && (!scales || scales.is_constant()) && (!zero_points || zero_points.is_constant());
}

std::optional<StoredWeights> stored_weights(passes::Rewriter& rewriter, Ref matmul) {
  if (matmul.as<op::MatMul>() == nullptr || register_type(matmul.dtype()) != DType::F32) return std::nullopt;
  const Ref w = matmul.input(operation::kWeights);
  if (w.rank() != 2 || !is_static(w.shape()) || w.size() == 0 || w.dim(1).value() > gemv::kLongestRow)
    return std::nullopt;
  std::optional<StoredWeights> weights;
  if (const Ref packed = packed_weights_of(matmul)) {
    weights = from_composite(rewriter.inputs(packed), kind_of<PackedWeights>(packed)->bits, matmul.dtype());
  } else if (w.is_constant()) {
    weights = dequantised_weights(rewriter(w), matmul.dtype());
  }
  if (weights && weights->format.block <= gemv::kLongestRow) return weights;
  if (!w.is_constant() || !w.dim(1).divisible_by(gemv::kVectorBytes / size_of(w.dtype()))) return std::nullopt;
  return StoredWeights{.bytes = rewriter(w)};
}

Value expanded(const StoredWeights& weights, const Type& type) {
  const WeightFormat& format = weights.format;
  const Value zero_points = format.zero_bits != 0 && format.zero_bits != 8
                                ? first_fields(weights.zero_points, format.zero_bits, format.blocks)
                                : weights.zero_points;
  return expanded_weights({format.bits, false}, weights.bytes, weights.scales, zero_points, type);
}

}  // namespace keel::cuda
