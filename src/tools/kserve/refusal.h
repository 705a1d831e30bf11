// Why the server does not do what a request asks. Each transport has a status code for each kind.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.h"

namespace keelrt::server {

using keel::formatted;
using keel::joined;

enum class Fault : std::uint8_t {
  Invalid,
  NotFound,
  WrongMethod,
  Exists,
  Unauthenticated,
  Forbidden,
  TooSlow,  // the client
  TooLarge,
  Unsupported,
  Unavailable,
  Expired,  // in the queue
  Cancelled,
  Internal,
};

class Refusal : public std::runtime_error {
 public:
  // Messages quote what clients send, so this one is made valid UTF-8 of a bounded length.
  Refusal(Fault fault, std::string_view message);

  [[nodiscard]] Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void refuse(Fault fault, std::format_string<const Args&...> pattern, const Args&... args) {
  throw Refusal(fault, formatted(pattern, args...));
}

// For the commonest kind.
template <class... Args>
[[noreturn]] void reject(std::format_string<const Args&...> pattern, const Args&... args) {
  refuse(Fault::Invalid, pattern, args...);
}

// The exception that is being handled, of whatever type.
Refusal current_refusal();

// With each byte that is not valid UTF-8 replaced.
std::string as_utf8(std::string_view bytes);

// The same, quoted and escaped for JSON.
std::string json_string(std::string_view bytes);

// The lines of a text file that a user wrote, without their ends: LF, CR LF or a lone CR.
std::vector<std::string> lines_of(std::string_view file);

}  // namespace keelrt::server
