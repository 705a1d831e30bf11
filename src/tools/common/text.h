// Messages, and small helpers for text.
#pragma once

#include <algorithm>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/notice.h"
#include "base/scan.h"
#include "base/text.h"

namespace keelrt::tools {

using keel::formatted;
using keel::joined;
using keel::lower_case;
using keel::notice_text;
using keel::parse_count;
using keel::take_until;
using keel::trimmed;

// For anything that the user gave and can put right.
template <class... Args>
[[noreturn]] void reject(std::format_string<const Args&...> pattern, const Args&... args) {
  keel::fail(keel::ErrorCode::InvalidArgument, pattern, args...);
}

// Calls `work`, and puts `subject` before the message of any failure.
template <class Work>
auto concerning(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (const std::runtime_error& error) {
    reject("{}: {}", subject, error.what());
  }
}

// Results go to standard output, and everything else to standard error.
template <class... Args>
void print_line(std::format_string<const Args&...> pattern, const Args&... args) {
  std::puts(formatted(pattern, args...).c_str());
}

template <class... Args>
void tell(std::format_string<const Args&...> pattern, const Args&... args) {
  std::fprintf(stderr, "%s\n", formatted(pattern, args...).c_str());
}

inline void advise(std::string_view event, std::string_view advice) { tell("{}", notice_text(event, advice)); }

}  // namespace keelrt::tools
