// Regular expressions in RE2's syntax, which ONNX prescribes, matched in time linear in the text. RE2 itself would add
// Abseil's shared libraries to the package, and std::regex backtracks, recurses and knows no UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace keel::onnx {

struct CharacterSet {
  std::vector<std::pair<char32_t, char32_t>> ranges;  // both ends are included
  bool is_negated = false;
  bool ignores_case = false;
};

// One state of a Thompson automaton. Unless it jumps, the next one follows it.
struct RegexState {
  enum class Kind : std::uint8_t {
    Consume,  // a character of the set `operand`
    Fork,     // also goes on `operand` states further
    Jump,
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    WordEdge,
    NoWordEdge,
  };
  Kind kind = Kind::Consume;
  int64_t operand = 0;
};

struct Regex {
  std::vector<RegexState> states;  // passing the last is a match
  std::vector<CharacterSet> sets;
};

// Fails with a message that says what is wrong with the pattern.
Regex compile_regex(std::string_view pattern);

struct TextSpan {
  size_t begin = 0;
  size_t end = 0;
};

// The longest of the matches that begin first; with `is_anchored`, only at the start.
std::optional<TextSpan> find_match(const Regex& regex, std::u32string_view text, bool is_anchored);

}  // namespace keel::onnx
