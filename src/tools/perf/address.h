// Where the server is, and the headers that it is sent.
#pragma once

#include <utility>

#include "tools/perf/arguments.h"

namespace keelrt::perf {

struct Address {
  explicit Address(const ServerArguments& server);

  std::string authority;  // "[::1]:8000"
  std::string host;       // "::1"
  std::string port;
  std::string prefix;  // of HTTP's paths, without a last slash
  bool uses_tls = false;
  std::string authorities;                                   // PEM text; empty for the system's
  std::vector<std::pair<std::string, std::string>> headers;  // names are in lower case
};

// For one part of a URL's path.
std::string percent_encoded(std::string_view text);

}  // namespace keelrt::perf
