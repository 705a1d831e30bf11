#include "ir/packed_weights.h"

#include "ir/build.h"
#include "ir/decompose.h"

namespace keel {

std::string PackedWeights::name() const { return formatted("packed_weights bits={}", bits); }

Value expanded_weights(const PackedWeights& format, Value bytes, Value scales, Value zero_points, const Type& type) {
  const auto expand = [&](const Values& operands) {
    const Value factors = with_unit_axis(widened(operands[PackedWeights::kScales]), 2);
    const Value centres = operands[PackedWeights::kZeroPoints];
    Value w = cast(bit_fields(operands[PackedWeights::kBytes], format.bits), factors.dtype());
    w = (centres ? w - with_unit_axis(cast(centres, w.dtype()), 2) : w - (1 << (format.bits - 1))) * factors;
    return Values{cast(slice(reshape(w, {w.dim(0), w.dim(1) * w.dim(2)}), 1, 0, type.shape[1]), type.dtype)};
  };
  return add_composite(std::make_shared<PackedWeights>(format), {bytes, scales, zero_points}, expand)[0];
}

Ref packed_weights_of(Ref matmul) {
  if (matmul.as<op::MatMul>() == nullptr) return {};
  Ref weights = matmul.input(1);
  if (weights.as<op::Cast>() != nullptr) weights = weights.input(0);
  return kind_of<PackedWeights>(weights) != nullptr ? weights : Ref();
}

int64_t packed_block_of(Ref matmul) {
  const Ref weights = packed_weights_of(matmul);
  return weights.input(PackedWeights::kBytes).dim(2).value() * 8 / kind_of<PackedWeights>(weights)->bits;
}

Value rounded_to_int8(Value x, int64_t block) {
  const int last = x.rank() - 1;
  const Dim blocks = ceil_div(x.dim(last), Dim(block));
  const Value padded = pad_zeros(x, last, 0, blocks * block);
  const Value parts = reshape(padded, spliced(x.shape(), last, last + 1, {blocks, block}));
  const Value top = reshape(reduce(ReduceOp::Max, abs(parts), {last + 1}), with_dim(parts.shape(), last + 1, 1));
  const Value steps = map(MapOp::RoundEven, {parts * where(less(top, kLeastQuantised), 0.0, 127.0 / top)});
  return slice(reshape(steps * (top / 127.0), padded.shape()), last, 0, x.dim(last));
}

}  // namespace keel
