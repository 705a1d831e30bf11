// std::format behind one out-of-line function, so that each file does not compile the formatting machinery again.
#pragma once

#include <format>
#include <string>
#include <string_view>

namespace keel {

std::string format_arguments(std::string_view pattern, std::format_args arguments);

template <class... Args>
std::string formatted(std::format_string<const Args&...> pattern, const Args&... args) {
  return format_arguments(pattern.get(), std::make_format_args(args...));
}

// The items' texts with `separator` between them.
template <class Range>
std::string joined(const Range& items, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += formatted("{}{}", first ? std::string_view() : separator, item);
    first = false;
  }
  return text;
}

// Base of the std::formatter of each type that has a to_string().
struct FormatsByToString : std::formatter<std::string_view> {
  template <class T, class Context>
  auto format(const T& value, Context& context) const {
    return std::formatter<std::string_view>::format(to_string(value), context);
  }
};

}  // namespace keel
