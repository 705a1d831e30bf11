// A bounds-checked reader of protobuf's wire format. It copies nothing.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace keel::onnx {

enum class WireType : std::uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

// A number as the format writes it.
std::string varint(uint64_t value);

// The fields of one message, in order. Errors have the code NotOnnx.
class WireReader {
 public:
  explicit WireReader(std::string_view message) : rest_(message) {}

  // Moves to the next field; false at the end.
  bool next();
  [[nodiscard]] uint64_t field() const { return field_; }
  // The field as it stands in the message, with its tag.
  [[nodiscard]] std::string_view whole() const { return {start_, rest_.data()}; }

  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] float real() const;
  [[nodiscard]] std::string_view bytes() const;

  // Appends the elements of a repeated field, packed or not.
  void append_to(std::vector<int64_t>& integers) const;
  template <std::floating_point T>
  void append_to(std::vector<T>& reals) const {
    if (type_ != WireType::Bytes) expect(sizeof(T) == 4 ? WireType::Fixed32 : WireType::Fixed64);
    const size_t count = payload_.size() / sizeof(T);
    reals.resize(reals.size() + count);
    if (count != 0) std::memcpy(&reals[reals.size() - count], payload_.data(), count * sizeof(T));
  }

 private:
  uint64_t take_varint();
  std::string_view take(uint64_t count);
  void expect(WireType type) const;

  std::string_view rest_;
  const char* start_ = nullptr;
  uint64_t field_ = 0;
  WireType type_ = WireType::Varint;
  uint64_t varint_ = 0;
  std::string_view payload_;
};

}  // namespace keel::onnx
