#include "base/notice.h"

#include <algorithm>

#include "base/format.h"

namespace keel {

std::string notice_text(std::string_view event, std::string_view advice) {
  constexpr std::string_view kGap = " ... ";
  constexpr size_t kShortestEvent = 60;
  std::string text(event.substr(0, event.size() - (event.ends_with('.') ? 1 : 0)));
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, ' ');
  const size_t room = kLongestNotice - std::min(advice.size() + 2, kLongestNotice - kShortestEvent);
  if (text.size() > room) {
    const auto continues_character = [&](size_t at) { return (static_cast<unsigned char>(text[at]) & 0xc0) == 0x80; };
    size_t first = (room - kGap.size()) / 2;
    size_t end = text.size() - first;
    while (first > 0 && continues_character(first)) --first;
    while (continues_character(end)) ++end;
    text.replace(first, end - first, kGap);
  }
  return formatted("{}; {}", text, advice);
}

std::string first_few(std::span<const std::string> items, size_t most) {
  if (items.size() <= most + 1) return joined(items, ", ");
  return formatted("{} and {} more", joined(items.first(most), ", "), items.size() - most);
}

}  // namespace keel
