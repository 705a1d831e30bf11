// Taking text apart.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace keel {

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

// A number and nothing else, as std::from_chars reads it. An integer's `base` may follow.
template <class T>
std::optional<T> parse_as(std::string_view text, auto... base) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

// Decimal digits and nothing else.
template <class T = int64_t>
std::optional<T> parse_count(std::string_view text) {
  return text.starts_with('-') ? std::nullopt : parse_as<T>(text);
}

}  // namespace keel
