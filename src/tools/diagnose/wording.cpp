#include "tools/diagnose/wording.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/format.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

// Each prefix stands for a thousand times the one before.
std::string scaled(double value, std::span<const char* const> prefixes, std::string_view unit) {
  size_t step = 0;
  for (; std::abs(value) >= 999.5 && step + 1 < prefixes.size(); ++step) value /= 1000;
  const double size = std::abs(value);
  const int decimals = size == 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
  return formatted("{:.{}f} {}{}", value, decimals, prefixes[step], unit);
}

}  // namespace

std::string duration_text(double seconds) { return scaled(seconds * 1e6, std::array{"us", "ms", "s"}, ""); }

std::string amount_text(double amount, std::string_view unit) {
  return scaled(amount, std::array{"", "k", "M", "G", "T", "P"}, unit);
}

std::string percent_text(double share) { return formatted("{:.0f}%", share * 100); }

std::string counted(size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string printable(std::string_view text) {
  std::string clean(text);
  for (size_t i = 0; i < clean.size(); ++i) {
    const auto byte = [&](size_t at) { return static_cast<unsigned char>(clean[at]); };
    // U+0080 to U+009F are controls too.
    if (byte(i) == 0xc2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xa0) clean.replace(i, 2, " ");
    if (byte(i) < ' ' || byte(i) == 0x7f) clean[i] = ' ';
  }
  return clean;
}

std::string shortened(std::string_view text, size_t most) {
  if (text.size() <= most) return std::string(text);
  size_t end = most - std::min<size_t>(most, 3);
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xc0) == 0x80) --end;
  return std::string(text.substr(0, end)) + "...";
}

std::string paragraph(std::string_view text, std::string_view lead) {
  constexpr size_t kColumns = 100;
  const std::string clean = printable(text);
  const size_t room = kColumns - std::min(lead.size(), kColumns / 2);
  std::string lines;
  for (std::string_view rest = clean; !rest.empty();) {
    size_t end = rest.size() <= room ? rest.size() : rest.rfind(' ', room);
    if (end == std::string_view::npos) end = std::min(rest.find(' '), rest.size());
    lines +=
        formatted("{}{}\n", lines.empty() ? std::string(lead) : std::string(lead.size(), ' '), rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return lines;
}

}  // namespace keelrt::diagnose
