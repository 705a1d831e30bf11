// Parts of a binary file, at offsets that the file itself gives. Reading never passes the end.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/error.h"

namespace keelrt::diagnose {

[[noreturn]] inline void fail_damaged() {
  keel::fail(keel::ErrorCode::InvalidArgument, "the file is truncated or damaged");
}

inline bool has_part(std::string_view bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset;
}

inline std::string_view part(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (!has_part(bytes, offset, size)) fail_damaged();
  return bytes.substr(offset, size);
}

// Little-endian, as the host is.
template <class Number>
uint64_t field(std::string_view bytes, uint64_t offset) {
  Number value = 0;
  std::memcpy(&value, part(bytes, offset, sizeof(value)).data(), sizeof(value));
  return value;
}

}  // namespace keelrt::diagnose
