// Figures and paragraphs as people read them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keelrt::diagnose {

// Each has three significant digits and a unit that suits its size: "1.25 ms", "38.5 MB", "2.10 TB/s".
std::string duration_text(double seconds);
std::string amount_text(double amount, std::string_view unit);
// "42%" for 0.42.
std::string percent_text(double share);
// "1 step", "3 steps".
std::string counted(size_t count, std::string_view noun);

struct NamedText {
  std::string name;
  std::string text;
};
// Three or more entries with the same text, whose names differ only in a number that counts up, become one with a name
// such as "past.{0..29}.key".
std::vector<NamedText> folded(std::vector<NamedText> entries);

// Control characters become spaces, so that a name in a model or a report cannot drive the terminal.
std::string printable(std::string_view text);
// At most `most` bytes of UTF-8, ending in "..." if it was cut.
std::string shortened(std::string_view text, size_t most);
// Printable lines of at most 100 columns, each ending in a newline. The first starts with `lead`, and the others with
// as many spaces.
std::string paragraph(std::string_view text, std::string_view lead = {});

}  // namespace keelrt::diagnose
