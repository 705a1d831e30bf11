// Parses a pattern straight into states. Jumps are relative, so a repeated part is simply copied.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/unicode.h"
#include "onnx/operators/regex.h"

namespace keel::onnx {
namespace {

using Kind = RegexState::Kind;
using States = std::vector<RegexState>;
using Ranges = decltype(CharacterSet::ranges);

constexpr size_t kMostStates = 20'000;
constexpr int kDeepestGroups = 100;
constexpr int64_t kMostRepeats = 1000;
constexpr int64_t kUnbounded = -1;
constexpr char32_t kLastCharacter = 0x10ffff;

// Each pair of characters is a range, and they ascend.
constexpr auto kNamedSets = std::to_array<std::pair<std::u32string_view, std::string_view>>({
    {U"d", "09"},
    {U"s", "\t\n\f\r  "},
    {U"w", "09AZ__az"},
    {U"alnum", "09AZaz"},
    {U"alpha", "AZaz"},
    {U"ascii", {"\0\x7f", 2}},
    {U"blank", "\t\t  "},
    {U"cntrl", {"\0\x1f\x7f\x7f", 4}},
    {U"digit", "09"},
    {U"graph", "!~"},
    {U"lower", "az"},
    {U"print", " ~"},
    {U"punct", "!/:@[`{~"},
    {U"space", "\t\r  "},
    {U"upper", "AZ"},
    {U"word", "09AZ__az"},
    {U"xdigit", "09AFaf"},
});

class Parser {
 public:
  explicit Parser(std::string_view pattern)
      : pattern_(pattern), characters_(decoded_text(pattern)), rest_(characters_) {}

  Regex parse() {
    if (characters_.size() > 10 * kMostStates) refuse("it is too long", ErrorCode::Unsupported);
    States states = alternatives({}, 0);
    if (!rest_.empty()) refuse("a ) has no (");
    return {std::move(states), std::move(sets_)};
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool has_lines = false;
    bool dot_takes_newline = false;
  };

  [[noreturn]] void refuse(std::string_view problem, ErrorCode code = ErrorCode::InvalidModel) const {
    fail(code, "the pattern \"{}\" cannot be used: {}", pattern_.substr(0, 200), problem);
  }

  bool skip(std::u32string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  char32_t next() {
    if (rest_.empty()) refuse("it ends too early");
    const char32_t character = rest_[0];
    rest_.remove_prefix(1);
    return character;
  }

  // Nothing unless a digit follows. Huge numbers are capped.
  std::optional<int64_t> number(size_t base, size_t most_digits) {
    std::optional<int64_t> value;
    for (; most_digits > 0 && !rest_.empty() && rest_[0] < 0x80; --most_digits) {
      const size_t digit = std::u32string_view(U"0123456789abcdef", base).find(to_lower(rest_[0]));
      if (digit == std::u32string_view::npos) break;
      value = std::min<int64_t>((value.value_or(0) * base) + digit, 2 * kLastCharacter);
      next();
    }
    return value;
  }

  void append(States& states, const States& more) const {
    if (states.size() + more.size() > kMostStates) refuse("it is too large", ErrorCode::Unsupported);
    states.insert(states.end(), more.begin(), more.end());
  }

  States alternatives(Flags flags, int depth) {
    if (depth > kDeepestGroups) refuse("its groups are nested too deeply", ErrorCode::Unsupported);
    States all;
    std::vector<int64_t> exits;
    States last = sequence(flags, depth);
    for (; skip(U"|"); last = sequence(flags, depth)) {
      all.push_back({Kind::Fork, std::ssize(last) + 2});
      append(all, last);
      exits.push_back(std::ssize(all));
      all.push_back({Kind::Jump});
    }
    append(all, last);
    for (const int64_t exit : exits) all[exit].operand = std::ssize(all) - exit;
    return all;
  }

  States sequence(Flags& flags, int depth) {
    States states;
    while (is_quoted_ || (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')) {
      if (!is_quoted_ && repeat_counts()) refuse("a repetition has nothing to repeat");
      is_quoted_ = is_quoted_ || skip(U"\\Q");
      const auto ends_quote = [&] { return is_quoted_ && (rest_.empty() || skip(U"\\E")); };
      States part;
      if (!is_quoted_) part = atom(flags, depth);
      if (ends_quote()) is_quoted_ = false;
      if (is_quoted_) part = literal(next(), flags);
      if (ends_quote()) is_quoted_ = false;
      const auto counts = is_quoted_ ? std::nullopt : repeat_counts();
      if (counts) skip(U"?");  // laziness does not change what can match
      append(states, counts ? repeated(part, counts->first, counts->second) : part);
    }
    return states;
  }

  std::optional<std::pair<int64_t, int64_t>> repeat_counts() {
    if (skip(U"*")) return {{0, kUnbounded}};
    if (skip(U"+")) return {{1, kUnbounded}};
    if (skip(U"?")) return {{0, 1}};
    const std::u32string_view before = rest_;
    if (const int64_t least = skip(U"{") ? number(10, rest_.size()).value_or(-1) : -1; least >= 0) {
      const int64_t most = skip(U",") ? number(10, rest_.size()).value_or(kUnbounded) : least;
      if (skip(U"}")) {
        if (std::max(least, most) > kMostRepeats || (most != kUnbounded && most < least))
          refuse("the counts of a repetition must ascend and be at most 1000");
        return {{least, most}};
      }
    }
    rest_ = before;  // a brace like any other character
    return std::nullopt;
  }

  [[nodiscard]] States repeated(const States& part, int64_t least, int64_t most) const {
    States states;
    const int64_t size = std::ssize(part);
    for (int64_t count = 0; count < std::max<int64_t>({least, most, most == kUnbounded ? 1 : 0}); ++count) {
      if (count >= least) states.push_back({Kind::Fork, size + 1});
      append(states, part);
    }
    if (most == kUnbounded) states.push_back({Kind::Fork, -size});
    return states;
  }

  States consume(CharacterSet set) {
    sets_.push_back(std::move(set));
    return {{Kind::Consume, std::ssize(sets_) - 1}};
  }

  States literal(char32_t character, const Flags& flags) {
    return consume({{{character, character}}, false, flags.ignores_case});
  }

  States atom(Flags& flags, int depth) {
    if (skip(U"(")) return group(flags, depth);
    if (skip(U"[")) return bracketed(flags);
    if (skip(U".")) return consume({flags.dot_takes_newline ? Ranges() : Ranges{{'\n', '\n'}}, true});
    if (skip(U"^")) return {{flags.has_lines ? Kind::LineStart : Kind::TextStart}};
    if (skip(U"$")) return {{flags.has_lines ? Kind::LineEnd : Kind::TextEnd}};
    if (skip(U"\\A")) return {{Kind::TextStart}};
    if (skip(U"\\z")) return {{Kind::TextEnd}};
    if (skip(U"\\b")) return {{Kind::WordEdge}};
    if (skip(U"\\B")) return {{Kind::NoWordEdge}};
    CharacterSet set{{}, false, flags.ignores_case};
    return add_escaped_set(set.ranges) ? consume(set) : literal(character(), flags);
  }

  States group(Flags& outer, int depth) {
    Flags flags = outer;
    if (skip(U"?=") || skip(U"?!") || skip(U"?<=") || skip(U"?<!")) refuse("RE2 has no look-ahead or look-behind");
    if (skip(U"?P<") || skip(U"?<")) {
      while (next() != '>') continue;
    } else if (skip(U"?")) {
      for (bool value = true; !skip(U":");) {
        switch (next()) {
          case 'i': flags.ignores_case = value; break;
          case 'm': flags.has_lines = value; break;
          case 's': flags.dot_takes_newline = value; break;
          case 'U': break;
          case '-': value = false; break;
          case ')': outer = flags; return {};
          default: refuse("a group has an unknown flag");
        }
      }
    }
    States states = alternatives(flags, depth + 1);
    if (!skip(U")")) refuse("a ( has no )");
    return states;
  }

  States bracketed(const Flags& flags) {
    CharacterSet set{{}, skip(U"^"), flags.ignores_case};
    do {
      if (const size_t end = rest_.substr(0, 12).find(U":]", 2); end != std::u32string_view::npos && skip(U"[:")) {
        const std::u32string_view name = rest_.substr(0, end - 2);
        add_named_set(set.ranges, name.substr(name.starts_with('^') ? 1 : 0), name.starts_with('^'));
        rest_.remove_prefix(end);
      } else if (!add_escaped_set(set.ranges)) {
        const char32_t first = character();
        const char32_t last = !rest_.starts_with(U"-]") && skip(U"-") ? character() : first;
        if (last < first) refuse("a range of characters runs backwards");
        set.ranges.emplace_back(first, last);
      }
    } while (!skip(U"]"));
    return consume(std::move(set));
  }

  void add_named_set(Ranges& ranges, std::u32string_view name, bool is_negated) const {
    const auto* known = std::ranges::find_if(kNamedSets, [&](const auto& entry) { return entry.first == name; });
    if (known == kNamedSets.end()) refuse("it names an unknown class of characters");
    char32_t gap = 0;
    for (std::string_view ends = known->second; !ends.empty(); ends.remove_prefix(2)) {
      if (!is_negated) ranges.emplace_back(ends[0], ends[1]);
      if (is_negated && ends[0] != 0) ranges.emplace_back(gap, ends[0] - 1);
      gap = ends[1] + 1;
    }
    if (is_negated) ranges.emplace_back(gap, kLastCharacter);
  }

  bool add_escaped_set(Ranges& ranges) {
    if (skip(U"\\p") || skip(U"\\P") || skip(U"\\C"))
      refuse(R"(\p, \P and \C are not supported)", ErrorCode::Unsupported);
    if (rest_.size() < 2 || rest_[0] != '\\' ||
        std::u32string_view(U"dswDSW").find(rest_[1]) == std::u32string_view::npos)
      return false;
    add_named_set(ranges, std::u32string(1, to_lower(rest_[1])), rest_[1] < 'a');
    rest_.remove_prefix(2);
    return true;
  }

  char32_t character() {
    if (!skip(U"\\")) return next();
    if (skip(U"x")) {
      const bool is_braced = skip(U"{");
      const std::optional<int64_t> code = number(16, is_braced ? rest_.size() : 2);
      if (!code || *code > kLastCharacter || (is_braced && !skip(U"}"))) refuse("a \\x has no valid code");
      return *code;
    }
    const size_t before = rest_.size();
    if (const std::optional<int64_t> code = number(8, 3)) {
      if (*code != 0 && before - rest_.size() == 1) refuse("RE2 has no back-references");
      return *code;
    }
    const char32_t escaped = next();
    if (const size_t control = std::u32string_view(U"afnrtv").find(escaped); control != std::u32string_view::npos)
      return U"\a\f\n\r\t\v"[control];
    if (escaped >= 0x80 || to_lower(escaped) != to_upper(escaped) || escaped == '8' || escaped == '9')
      refuse("it holds an unknown escape");
    return escaped;
  }

  std::string_view pattern_;
  std::u32string characters_;
  std::u32string_view rest_;
  std::vector<CharacterSet> sets_;
  bool is_quoted_ = false;  // between \Q and \E
};

}  // namespace

Regex compile_regex(std::string_view pattern) { return Parser(pattern).parse(); }

}  // namespace keel::onnx
