// The one exception type of the library. It is caught at the C boundary and in worker threads.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/format.h"

namespace keel {

// The values are those of the C API's KeelrtStatus.
enum class ErrorCode : std::uint8_t {
  InvalidArgument = 1,
  NoSuchFile = 2,
  NotOnnx = 3,
  InvalidModel = 4,
  Unsupported = 5,
  DeviceUnavailable = 6,
  DeviceFailure = 7,
  OutOfMemory = 8,
  Internal = 9,
  Cancelled = 10,
  OperatorFailed = 11,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, bool names_node = false)
      : std::runtime_error(message), code_(code), names_node_(names_node) {}

  [[nodiscard]] ErrorCode code() const { return code_; }

  [[nodiscard]] bool names_node() const { return names_node_; }

  // The same error, blamed on an ONNX node unless it already names one.
  [[nodiscard]] Error at_node(std::string_view node) const {
    return names_node_ || node.empty() ? *this : Error(code_, formatted("{}: {}", node, what()), true);
  }

 private:
  ErrorCode code_;
  bool names_node_;
};

template <class... Args>
[[noreturn]] void fail(ErrorCode code, std::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(code, formatted(pattern, args...));
}

// For conditions that only a fault in KeelRT can break.
inline void ensure(bool condition, std::string_view what) {
  if (!condition) fail(ErrorCode::Internal, "internal error: {}", what);
}

}  // namespace keel
