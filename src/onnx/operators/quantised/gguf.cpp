// DequantizePacked, for the block formats of GGUF. The fields are decoded by arithmetic rather than by a bitcast, so
// that constant weights are expanded once, at load.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/decompose.h"
#include "onnx/import/registry.h"
#include "onnx/operators/tensor/coded_types.h"

namespace keel::onnx {
namespace {

Value bits_at(Value x, double lowest, int count) {
  return binary(MapOp::And, binary(MapOp::ShiftRight, x, lowest), (1 << count) - 1);
}

// Each code's entry in a table.
Value table_entries(Value codes, const std::vector<float>& table) {
  return take(codes.builder().constant(Tensor::of(DType::F32, {std::ssize(table)}, table)), 0, cast(codes, DType::I64));
}

// The IEEE number with these bits.
Value ieee_number(Value word, int exponent_bits, int mantissa_bits) {
  const int top = (1 << exponent_bits) - 1;
  std::vector<float> powers(top + 1, std::numeric_limits<float>::infinity());
  for (int exponent = 0; exponent < top; ++exponent)
    powers[exponent] = std::ldexp(1.0F, std::max(exponent, 1) - (top / 2));
  const Value exponent = bits_at(word, mantissa_bits, exponent_bits);
  const Value fraction = cast(bits_at(word, 0, mantissa_bits), DType::F32) * std::ldexp(1.0, -mantissa_bits);
  const Value magnitude = where(equal(exponent, 0.0), fraction, fraction + 1.0) * table_entries(exponent, powers);
  return where(both(equal(exponent, top), less(0.0, fraction)), std::numeric_limits<double>::quiet_NaN(),
               where(equal(bits_at(word, exponent_bits + mantissa_bits, 1), 0.0), magnitude, -magnitude));
}

// Reads the fields of all blocks at once. Each result has a row for each block; integers are I32.
struct GgufBlocks {
  [[nodiscard]] Value bytes(int64_t at, int64_t count) const { return cast(slice(rows, 1, at, count), DType::I32); }
  [[nodiscard]] Value int8s(int64_t at, int64_t count) const {
    return binary(MapOp::Xor, bytes(at, count), 128.0) - 128.0;
  }
  [[nodiscard]] Value uint16(int64_t at) const { return bytes(at, 1) + bytes(at + 1, 1) * 256.0; }
  [[nodiscard]] Value half(int64_t at) const { return ieee_number(uint16(at), 5, 10); }
  [[nodiscard]] Value single(int64_t at) const {
    return ieee_number(uint16(at) + binary(MapOp::ShiftLeft, uint16(at + 2), 16.0), 8, 23);
  }
  // The fields of `bits` bits in `count` bytes. Each run of bytes gives all its lowest fields, then the next, and so
  // on.
  [[nodiscard]] Value fields(int64_t at, int64_t count, int64_t bits, int64_t run) const {
    const Value by_byte = reshape(bit_fields(bytes(at, count), bits), {rows.dim(0), count / run, run, 8 / bits});
    return reshape(transposed(by_byte), {rows.dim(0), count * 8 / bits});
  }

  Value rows;
};

// In float32. Each of a block's scales serves an equal share of its elements.
Value times_scales(Value scales, Value x) {
  return repeat_each(cast(scales, DType::F32), 1, floor_div(x.dim(1), scales.dim(1))) * cast(x, DType::F32);
}

Value five_bit_codes(const GgufBlocks& b, int64_t at) {
  return b.fields(at + 4, 16, 4, 16) + b.fields(at, 4, 1, 1) * 16.0;
}

Value nonlinear_levels(Value codes) {
  return table_entries(codes, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

// Doubling the elements and halving the scales keeps the greatest scale finite.
Value doubled_float4(Value codes) {
  return convert_type(cast(cast(codes, DType::U8), DType::F4E2M1), DType::F32) * 2.0;
}

Value decode_q2_k(const GgufBlocks& b) {
  const Value scales = b.bytes(0, 16);
  return times_scales(times_scales(b.half(80), bits_at(scales, 0, 4)), b.fields(16, 64, 2, 32)) -
         repeat_each(times_scales(b.half(82), bits_at(scales, 4, 4)), 1, 16);
}

Value decode_q3_k(const GgufBlocks& b) {
  const Value scales = b.fields(96, 8, 4, 8) + b.fields(104, 4, 2, 4) * 16.0 - 32.0;
  return times_scales(times_scales(b.half(108), scales), b.fields(32, 64, 2, 32) + b.fields(0, 32, 1, 32) * 4.0 - 4.0);
}

// Q4_K and Q5_K have eight scales and eight offsets of six bits. The last four of each keep their high bits above the
// first four.
Value with_six_bit_parameters(const GgufBlocks& b, Value codes) {
  const auto parameters = [&](int64_t which) {
    const Value first = b.bytes(4 + (4 * which), 4);
    const Value last = bits_at(b.bytes(12, 4), which == 0 ? 0 : 4, 4) + bits_at(first, 6, 2) * 16.0;
    return times_scales(b.half(2 * which), concat({bits_at(first, 0, 6), last}, 1));
  };
  return times_scales(parameters(0), codes) - repeat_each(parameters(1), 1, 32);
}

Value decode_q6_k(const GgufBlocks& b) {
  return times_scales(times_scales(b.half(208), b.int8s(192, 16)),
                      b.fields(0, 128, 4, 64) + b.fields(128, 64, 2, 32) * 16.0 - 32.0);
}

Value decode_iq4_xs(const GgufBlocks& b) {
  const Value scales = b.fields(4, 4, 4, 1) + b.fields(2, 2, 2, 1) * 16.0 - 32.0;
  return times_scales(times_scales(b.half(0), scales), nonlinear_levels(b.fields(8, 128, 4, 16)));
}

// A byte is a fraction of 256, whose leading digits in base 3 are the codes.
Value decode_tq1_0(const GgufBlocks& b) {
  Values digits;
  for (const auto& [at, run, places] : {std::array{0, 32, 5}, {32, 16, 5}, {48, 4, 4}}) {
    for (int place = 0; place < places; ++place)
      digits.push_back(bits_at(bits_at(b.bytes(at, run) * std::pow(3, place), 0, 8) * 3.0, 8, 2));
  }
  return times_scales(b.half(52), concat(digits, 1) - 1.0);
}

Value decode_mxfp4(const GgufBlocks& b) {
  std::vector<float> halved(256);
  for (int code = 0; code < 256; ++code) halved[code] = std::ldexp(1.0F, code - 128);
  return times_scales(table_entries(b.bytes(0, 1), halved), doubled_float4(b.fields(1, 16, 4, 16)));
}

// The scales are float8e4m3 without a sign, and its NaN stands for 0.
Value decode_nvfp4(const GgufBlocks& b) {
  std::vector<float> halved(256);
  for (int code = 0; code < 256; ++code) {
    const int exponent = (code >> 3) & 15;
    halved[code] = std::ldexp(static_cast<float>((code & 7) + (exponent > 0 ? 8 : 0)), std::max(exponent, 1) - 11);
  }
  halved[0x7f] = 0;
  return times_scales(table_entries(b.bytes(0, 4), halved), doubled_float4(b.fields(4, 32, 4, 8)));
}

struct GgufFormat {
  std::string_view name;
  int64_t elements, bytes;  // of a block
  Value (*decode)(const GgufBlocks& b);
};

constexpr auto kGgufFormats = std::to_array<GgufFormat>({
    {"gguf:q1_0", 128, 18, [](const auto& b) { return times_scales(b.half(0), b.fields(2, 16, 1, 1) * 2.0 - 1.0); }},
    {"gguf:q2_0", 64, 18, [](const auto& b) { return times_scales(b.half(0), b.fields(2, 16, 2, 1) - 1.0); }},
    {"gguf:q4_0", 32, 18, [](const auto& b) { return times_scales(b.half(0), b.fields(2, 16, 4, 16) - 8.0); }},
    {"gguf:q4_1", 32, 20, [](const auto& b) { return times_scales(b.half(0), b.fields(4, 16, 4, 16)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const auto& b) { return times_scales(b.half(0), five_bit_codes(b, 2) - 16.0); }},
    {"gguf:q5_1", 32, 24, [](const auto& b) { return times_scales(b.half(0), five_bit_codes(b, 4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const auto& b) { return times_scales(b.half(0), b.int8s(2, 32)); }},
    {"gguf:q8_1", 32, 36, [](const auto& b) { return times_scales(b.half(0), b.int8s(4, 32)); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:q3_k", 256, 110, decode_q3_k},
    {"gguf:q4_k", 256, 144, [](const auto& b) { return with_six_bit_parameters(b, b.fields(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const auto& b) {
       return with_six_bit_parameters(b, b.fields(48, 128, 4, 32) + b.fields(16, 32, 1, 32) * 16.0);
     }},
    {"gguf:q6_k", 256, 210, decode_q6_k},
    {"gguf:q8_k", 256, 292, [](const auto& b) { return times_scales(b.single(0), b.int8s(4, 256)); }},
    {"gguf:iq4_nl", 32, 18,
     [](const auto& b) { return times_scales(b.half(0), nonlinear_levels(b.fields(2, 16, 4, 16))); }},
    {"gguf:iq4_xs", 256, 136, decode_iq4_xs},
    {"gguf:tq1_0", 256, 54, decode_tq1_0},
    {"gguf:tq2_0", 256, 66, [](const auto& b) { return times_scales(b.half(64), b.fields(0, 64, 2, 32) - 1.0); }},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
    {"gguf:nvfp4", 64, 36, decode_nvfp4},
});

Values dequantise_packed(NodeContext& node) {
  const auto name = node.required<std::string_view>("format");
  const auto* format = std::ranges::find(kGgufFormats, name, &GgufFormat::name);
  if (format == kGgufFormats.end()) fail(ErrorCode::Unsupported, "the format \"{}\" is not supported", name);
  Shape shape;
  for (const int64_t size : node.required<Integers>("shape")) shape.push_back(node.as_size(size));
  if (shape.empty() || !shape.back().divisible_by(format->elements)) {
    fail(ErrorCode::InvalidModel, "the shape {} does not end in a multiple of the {} elements of a block",
         shape_text(shape), format->elements);
  }
  const Dim blocks = floor_div(product(shape), format->elements);
  const Value bytes = expect_shape(node.input(0), {blocks * format->bytes}, "its input has shape {}, but needs {}");
  if (bytes.dtype() != DType::U8) fail(ErrorCode::InvalidModel, "its input must be uint8, not {}", bytes.dtype());
  return {cast(reshape(format->decode({reshape(bytes, {blocks, format->bytes})}), shape),
               element_type(node.integer("output_dtype", static_cast<int64_t>(DType::F32))))};
}

}  // namespace

Operators gguf_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"DequantizePacked", dequantise_packed},
  });
  return kRows;
}

}  // namespace keel::onnx
