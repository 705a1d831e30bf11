// Little-endian fields of binary files. Reading never passes the end.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tools/common/text.h"

namespace keelrt::tools {

class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { take(offset); }

  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) reject("the file is truncated or damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t number(int width) {
    uint64_t value = 0;
    int shift = 0;
    for (const char byte : take(width)) {
      value |= uint64_t{static_cast<uint8_t>(byte)} << shift;
      shift += 8;
    }
    return value;
  }

 private:
  std::string_view rest_;
};

inline std::string little_endian(uint64_t value, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

}  // namespace keelrt::tools
