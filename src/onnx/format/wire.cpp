#include "onnx/format/wire.h"

namespace keel::onnx {

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

bool WireReader::next() {
  if (rest_.empty()) return false;
  start_ = rest_.data();
  const uint64_t tag = take_varint();
  field_ = tag >> 3;
  type_ = static_cast<WireType>(tag & 7);
  if (field_ == 0) fail(ErrorCode::NotOnnx, "it is damaged, or not a protobuf message");
  switch (type_) {
    case WireType::Varint: varint_ = take_varint(); return true;
    case WireType::Fixed64: payload_ = take(8); return true;
    case WireType::Fixed32: payload_ = take(4); return true;
    case WireType::Bytes: payload_ = take(take_varint()); return true;
  }
  fail(ErrorCode::NotOnnx, "it is damaged, or not a protobuf message");
}

int64_t WireReader::integer() const {
  expect(WireType::Varint);
  return static_cast<int64_t>(varint_);
}

float WireReader::real() const {
  expect(WireType::Fixed32);
  float value = 0;
  std::memcpy(&value, payload_.data(), sizeof(value));
  return value;
}

std::string_view WireReader::bytes() const {
  expect(WireType::Bytes);
  return payload_;
}

void WireReader::append_to(std::vector<int64_t>& integers) const {
  if (type_ != WireType::Bytes) {
    integers.push_back(integer());
    return;
  }
  for (WireReader packed(payload_); !packed.rest_.empty();)
    integers.push_back(static_cast<int64_t>(packed.take_varint()));
}

uint64_t WireReader::take_varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail(ErrorCode::NotOnnx, "it is damaged: a number in it has no end");
}

std::string_view WireReader::take(uint64_t count) {
  if (count > rest_.size()) {
    fail(ErrorCode::NotOnnx, "it is truncated: a field needs {} bytes, but only {} are left. Copy or download it again",
         count, rest_.size());
  }
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

void WireReader::expect(WireType type) const {
  if (type_ != type) fail(ErrorCode::NotOnnx, "it is damaged, or another kind of protobuf message");
}

}  // namespace keel::onnx
