// The wording of notices, which tell the user of something that is no error. Each says what happened and what to do, in
// at most three lines of 100 columns.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace keel {

// This leaves room in those lines for a log's own prefix.
constexpr size_t kLongestNotice = 270;

// "`event`; `advice`". Names, paths and causes can be of any length, so the middle of the event is cut if need be.
std::string notice_text(std::string_view event, std::string_view advice);

// "a, b, c and 7 more".
std::string first_few(std::span<const std::string> items, size_t most = 3);

}  // namespace keel
