// Recognises the importer's spelling of DequantizeLinear on a matrix of integers, whose parameters are shared by whole
// rows or by blocks of them, and packs it as MatMulNBits would have stored it.
#include <algorithm>

#include "backends/cuda/patterns/stored_weights.h"
#include "base/checked.h"
#include "reference/evaluate.h"

namespace keel::cuda {
namespace {

Value without_float_casts(Value x) {
  while (x.as<op::Cast>() != nullptr && is_float(x.input(0).dtype())) x = x.operand(0);
  return x;
}

// Integers that fill `bits` once `least` is subtracted.
struct FieldRange {
  int64_t bits = 0;
  double least = 0;
};

std::optional<FieldRange> field_range(Ref codes) {
  if (codes.dtype() != DType::I32) return std::nullopt;
  if (codes.as<op::Cast>() != nullptr && Grid{codes.input(0).dtype()}.is_quantised())
    return FieldRange{8, static_cast<double>(Grid{codes.input(0).dtype()}.least())};
  for (const int64_t bits : {2, 4}) {
    if (codes.is_map(MapOp::And) && codes.input(1).scalar() == (1 << bits) - 1) return FieldRange{bits};
  }
  return std::nullopt;
}

// The same as a cast to U8. Sums and masks of the lowest byte need no others, so packing makes no wider copy.
Value lowest_byte(Value x) {
  if (x.as<op::Cast>() != nullptr && !is_float(x.input(0).dtype()) && size_of(x.dtype()) > 1)
    return lowest_byte(x.operand(0));
  if (x.is_map(MapOp::Add) || x.is_map(MapOp::And))
    return map(x.as<op::Map>()->op, {lowest_byte(x.operand(0)), lowest_byte(x.operand(1))});
  return cast(x, DType::U8);
}

class DequantisedMatrix {
 public:
  explicit DequantisedMatrix(int k_axis) : k_axis_(k_axis) {}

  std::optional<StoredWeights> match(Value w, DType dtype) {
    if (!w.is_map(MapOp::Mul) || w.input(0).as<op::Cast>() == nullptr) return std::nullopt;
    Value codes = w.operand(0).operand(0);
    Values subtracted;
    for (; codes.is_map(MapOp::Sub); codes = codes.operand(0)) subtracted.push_back(codes.operand(1));
    const std::optional<FieldRange> range = field_range(codes);
    const Value scales = range && codes.shape() == w.shape() ? for_each_block(w.operand(1)) : Value();
    if (!range || !scales) return std::nullopt;
    Value centres = scalar_like(codes, -range->least);
    for (const Value& each : subtracted) {
      const Value term = for_each_block(each);
      if (!term) return std::nullopt;
      centres = centres + term;
    }
    const auto [least, greatest] = std::ranges::minmax(reference::evaluate_constant(centres).integers());
    const int64_t k = w.dim(k_axis_).value();
    const int64_t block = block_ != 0 ? block_ : round_up(k, int64_t{2} * gemv::kLeastBlock);
    if (least < 0 || greatest >> range->bits != 0 || block % gemv::kLeastBlock != 0) return std::nullopt;

    const bool is_centred = least == greatest && least == 1 << (range->bits - 1);
    const WeightFormat format{range->bits, block, ceil_div(k, block), !is_centred, is_centred ? 0 : 8};
    const Shape shape{w.dim(1 - k_axis_), format.blocks};
    return StoredWeights{format,
                         packed(in_rows(lowest_byte(range->least == 0 ? codes : codes + -range->least)), format),
                         broadcast(in_rows(cast(scales, dtype)), shape),
                         is_centred ? Value() : broadcast(in_rows(cast(centres, DType::U8)), shape)};
  }

 private:
  [[nodiscard]] Value in_rows(Value x) const { return k_axis_ == 0 && x.rank() == 2 ? transposed(x) : x; }

  // A parameter without its repeats along k. Absent if it has others than the parameters before it, or none.
  Value for_each_block(Value x) {
    if (x.rank() == 0 || x.dim(k_axis_) == 1) return x;
    if (is<op::Cast, op::Map>(x.node()->op)) {
      Values operands = x.operands();
      for (Value& operand : operands) {
        operand = for_each_block(operand);
        if (!operand) return {};
      }
      return x.as<op::Map>() != nullptr ? map(x.as<op::Map>()->op, operands) : cast(operands[0], x.dtype());
    }
    Value repeated = x;
    while (is<op::Slice, op::Reshape>(repeated.node()->op)) repeated = repeated.operand(0);
    if (repeated.as<op::Broadcast>() == nullptr || repeated.rank() != 3) return {};
    const int64_t block = repeated.dim(k_axis_ + 1).value();
    const Shape shape = with_dim(x.shape(), k_axis_, ceil_div(x.dim(k_axis_).value(), block));
    if (repeated.input(0).size() != keel::product(shape) || (block_ != 0 && block != block_)) return {};
    block_ = block;
    // The builder merges equal nodes, so repeating the right ones again gives the same value.
    const Value once = reshape(repeated.operand(0), shape);
    return slice(repeat_each(once, k_axis_, block), k_axis_, 0, x.dim(k_axis_)) == x ? once : Value();
  }

  static Value packed(Value fields, const WeightFormat& format) {
    const int64_t in_byte = 8 / format.bits;
    const Shape shape{fields.dim(0), format.blocks, format.block / in_byte};
    fields = reshape(pad_zeros(fields, 1, 0, format.blocks * format.block), spliced(shape, 3, 3, {in_byte}));
    Value bytes = slice(fields, 3, 0, 1);
    for (int64_t i = 1; i < in_byte; ++i) bytes = bytes + slice(fields, 3, i, 1) * (1 << (i * format.bits));
    return reshape(bytes, shape);
  }

  int k_axis_;
  int64_t block_ = 0;  // until a parameter has blocks
};

// Products of one input may have been merged.
std::optional<StoredWeights> joined_weights(const Values& parts, DType dtype) {
  std::optional<WeightFormat> format;
  Values bytes;
  Values scales;
  Values zero_points;
  for (const Value& part : parts) {
    const std::optional<StoredWeights> weights = dequantised_weights(part, dtype);
    if (!weights || format.value_or(weights->format) != weights->format) return std::nullopt;
    format = weights->format;
    bytes.push_back(weights->bytes);
    scales.push_back(weights->scales);
    zero_points.push_back(weights->zero_points);
  }
  if (!format) return std::nullopt;
  return StoredWeights{*format, concat(bytes, 0), concat(scales, 0),
                       format->has_zero_points ? concat(zero_points, 0) : Value()};
}

}  // namespace

std::optional<StoredWeights> dequantised_weights(Value w, DType dtype) {
  w = without_float_casts(w);
  if (const auto* joined = w.as<op::Concat>())
    return joined->axis == 0 ? joined_weights(w.operands(), dtype) : std::nullopt;
  const bool is_transposed = w.as<op::Transpose>() != nullptr;
  return DequantisedMatrix(is_transposed ? 0 : 1).match(is_transposed ? without_float_casts(w.operand(0)) : w, dtype);
}

}  // namespace keel::cuda
