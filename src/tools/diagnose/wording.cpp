#include "tools/diagnose/wording.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "base/format.h"
#include "base/scan.h"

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

struct NumberedName {
  std::string before, after;
  int64_t number = 0;
};

// Splits a name at one of its runs of digits, counted from 0. A number with a leading zero counts as none.
std::optional<NumberedName> split_at_number(const std::string& name, int which) {
  constexpr const char* kDigits = "0123456789";
  size_t start = 0;
  size_t end = 0;
  for (int run = 0; run <= which && start != std::string::npos; ++run) {
    start = name.find_first_of(kDigits, end);
    end = std::min(name.find_first_not_of(kDigits, start), name.size());
  }
  if (start == std::string::npos || (name[start] == '0' && end - start > 1)) return std::nullopt;
  const std::optional<int64_t> number = keel::parse_count(std::string_view(name).substr(start, end - start));
  return number ? std::optional(NumberedName{name.substr(0, start), name.substr(end), *number}) : std::nullopt;
}

void fold_at_number(std::vector<NamedText>& entries, int which) {
  struct Series {
    NumberedName first;
    std::vector<size_t> places;
  };
  std::vector<Series> all;
  std::map<std::tuple<std::string, std::string, std::string>, size_t> latest;
  for (size_t place = 0; place < entries.size(); ++place) {
    const std::optional<NumberedName> name = split_at_number(entries[place].name, which);
    if (!name) continue;
    const auto [found, is_new] = latest.try_emplace({name->before, name->after, entries[place].text});
    if (is_new || name->number - all[found->second].first.number != std::ssize(all[found->second].places)) {
      found->second = all.size();
      all.push_back({*name, {}});
    }
    all[found->second].places.push_back(place);
  }
  std::vector<bool> is_folded(entries.size());
  for (const auto& [first, places] : all) {
    if (places.size() < 3) continue;
    entries[places[0]].name =
        formatted("{}{{{}..{}}}{}", first.before, first.number, first.number + std::ssize(places) - 1, first.after);
    for (const size_t place : std::span(places).subspan(1)) is_folded[place] = true;
  }
  std::vector<NamedText> kept;
  for (size_t place = 0; place < entries.size(); ++place) {
    if (!is_folded[place]) kept.push_back(std::move(entries[place]));
  }
  entries = std::move(kept);
}

}  // namespace

std::vector<NamedText> folded(std::vector<NamedText> entries) {
  // Later numbers go first, since folding adds a number to a name.
  constexpr int kMostNumbers = 3;
  for (int which = kMostNumbers; which-- > 0;) fold_at_number(entries, which);
  return entries;
}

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
