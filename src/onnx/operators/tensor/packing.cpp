// Pack and Unpack, between small codes and words of storage. A row is one stream of bits, lowest first.
#include <array>
#include <bit>
#include <limits>

#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

// Consecutive codes are the digits of one number, lowest first, which takes `width` bits of the stream.
struct CodeGroups {
  explicit CodeGroups(NodeContext& node) {
    const std::optional<int64_t> bits = node.find<int64_t>("bits");
    if (bits && (*bits < 1 || *bits > 8 || node.find<int64_t>("radix") || node.find<int64_t>("group_size")))
      fail(ErrorCode::InvalidModel, "it needs either bits from 1 to 8, or radix and group_size");
    radix = bits ? int64_t{1} << *bits : node.required<int64_t>("radix");
    size = bits ? 1 : node.required<int64_t>("group_size");
    if (radix < 2 || radix > 256 || size < 1)
      fail(ErrorCode::InvalidModel, "it has groups of {} codes in radix {}", size, radix);
    Integers powers;
    int64_t power = 1;
    for (; std::ssize(powers) < size; power *= radix) {
      if (power > std::numeric_limits<int64_t>::max() / radix)
        fail(ErrorCode::InvalidModel, "a group of {} codes in radix {} does not fit 63 bits", size, radix);
      powers.push_back(power);
    }
    width = std::bit_width(static_cast<uint64_t>(power - 1));
    place_values = node.builder().constant(Tensor::of(DType::I64, {size}, powers));
  }

  [[nodiscard]] Dim words(const Dim& codes, DType storage) const {
    if (storage != DType::U8 && storage != DType::U32)
      fail(ErrorCode::InvalidModel, "its words must be uint8 or uint32, not {}", storage);
    return ceil_div(ceil_div(codes, size) * width, bits_of(storage));
  }

  int64_t radix, size, width;
  Value place_values;
};

// The I64 fields of `from` bits along the last axis, as `count` fields of `to` bits. The stream goes on with zeros.
Value regrouped_bits(Value fields, int64_t from, int64_t to, const Dim& count) {
  Builder& builder = fields.builder();
  const int last = fields.rank() - 1;
  const Value first_bits = along_axis(builder.iota(count) * builder.size(to), 0, 2);
  // [new field, old field that may overlap it]
  const Value sources = first_bits / builder.size(from) + builder.iota(((to + from - 2) / from) + 1);
  const Value offsets = sources * builder.size(from) - first_bits;
  const Value parts = gather(fields, last, sources);
  const Value moved =
      where(less(offsets, 0.0), binary(MapOp::ShiftRight, parts, -offsets), binary(MapOp::ShiftLeft, parts, offsets));
  const Value mask =
      builder.constant(Tensor::of<int64_t>(DType::I64, {}, {std::numeric_limits<int64_t>::max() >> (63 - to)}));
  return reshape(reduce(ReduceOp::Sum, binary(MapOp::And, moved, mask), {last + 1}),
                 with_dim(fields.shape(), last, count));
}

Values pack_codes(NodeContext& node) {
  const CodeGroups groups(node);
  const int last = node.input(0, 1).rank() - 1;
  const int axis = to_axis(node.integer("axis", -1), last + 1);
  const DType storage = element_type(node.integer("output_type", static_cast<int64_t>(DType::U8)));
  const Value codes = cast(move_axis(node.input(0), axis, last), DType::I64);
  const Shape shape = with_dim(codes.shape(), last, ceil_div(codes.dim(last), groups.size));
  const Value digits =
      reshape(pad_zeros(codes, last, 0, shape[last] * groups.size), spliced(shape, last + 1, last + 1, {groups.size}));
  const Value numbers = reshape(reduce(ReduceOp::Sum, digits * groups.place_values, {last + 1}), shape);
  const Value words = regrouped_bits(numbers, groups.width, bits_of(storage), groups.words(codes.dim(last), storage));
  return {move_axis(cast(words, storage), last, axis)};
}

Values unpack_codes(NodeContext& node) {
  const CodeGroups groups(node);
  const int last = node.input(0, 1).rank() - 1;
  const int axis = to_axis(node.integer("axis", -1), last + 1);
  const Value words = move_axis(node.input(0), axis, last);
  const Dim count = node.as_size(node.dim(node.input(1)));
  const Dim needed = groups.words(count, words.dtype());
  node.builder().require(is_equal(words.dim(last), needed), "{} codes take {} words, not {}",
                         {{count}, {needed}, {words.dim(last)}});
  const Value numbers =
      regrouped_bits(cast(words, DType::I64), bits_of(words.dtype()), groups.width, ceil_div(count, groups.size));
  const Value digits =
      binary(MapOp::Rem, with_unit_axis(numbers, last + 1) / groups.place_values, node.builder().size(groups.radix));
  const Value codes = reshape(digits, with_dim(numbers.shape(), last, numbers.dim(last) * groups.size));
  return {move_axis(cast(slice(codes, last, 0, count), DType::U8), last, axis)};
}

}  // namespace

Operators packing_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Pack", pack_codes},
      {"Unpack", unpack_codes},
  });
  return kRows;
}

}  // namespace keel::onnx
