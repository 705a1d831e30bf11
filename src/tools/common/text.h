// Messages, and small helpers for text.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace keelrt::cli {

using keel::formatted;
using keel::joined;
using keel::lower_case;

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

inline std::string_view trimmed(std::string_view text, std::string_view unwanted = " \t\r\n") {
  const size_t first = text.find_first_not_of(unwanted);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(unwanted) - first + 1);
}

// Removes and returns everything up to the first of `separators`, and removes that too.
inline std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view item = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(item.size() + 1, text.size()));
  return item;
}

// Decimal digits and nothing else.
inline std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-')) return std::nullopt;
  return value;
}

}  // namespace keelrt::cli
