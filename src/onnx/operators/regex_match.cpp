// Follows all paths through the automaton at once, so that no state is visited twice for one character.
#include <algorithm>

#include "base/cancel.h"
#include "base/unicode.h"
#include "onnx/operators/regex.h"

namespace keel::onnx {
namespace {

using Kind = RegexState::Kind;

bool contains(const CharacterSet& set, char32_t character) {
  const auto is_listed = [&](char32_t c) {
    return std::ranges::any_of(set.ranges, [&](const auto& range) { return range.first <= c && c <= range.second; });
  };
  const bool found =
      is_listed(character) || (set.ignores_case && (is_listed(to_lower(character)) || is_listed(to_upper(character))));
  return found != set.is_negated;
}

bool is_word_character(char32_t c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

class Matcher {
 public:
  Matcher(const Regex& regex, std::u32string_view text)
      : regex_(regex), text_(text), visited_at_(regex.states.size() + 1, std::u32string_view::npos) {}

  std::optional<TextSpan> find(bool is_anchored) {
    std::vector<Path> current;
    for (size_t at = 0; at <= text_.size(); ++at) {
      check_cancelled();
      // Paths stay ordered by where they began, so the earliest claims each state.
      if (!best_ && (at == 0 || !is_anchored)) follow({0, at}, at);
      if (waiting_.empty() && (best_ || is_anchored)) break;
      current.swap(waiting_);
      waiting_.clear();
      for (const Path& path : current) {
        if (at == text_.size() || (best_ && path.begin > best_->begin)) break;
        if (contains(regex_.sets[regex_.states[path.state].operand], text_[at]))
          follow({path.state + 1, path.begin}, at + 1);
      }
    }
    return best_;
  }

 private:
  struct Path {
    int64_t state = 0;
    size_t begin = 0;
  };

  [[nodiscard]] bool holds(Kind assertion, size_t at) const {
    const bool is_start = at == 0;
    const bool is_end = at == text_.size();
    switch (assertion) {
      case Kind::TextStart: return is_start;
      case Kind::TextEnd: return is_end;
      case Kind::LineStart: return is_start || text_[at - 1] == '\n';
      case Kind::LineEnd: return is_end || text_[at] == '\n';
      default: break;
    }
    const bool is_edge = (!is_start && is_word_character(text_[at - 1])) != (!is_end && is_word_character(text_[at]));
    return is_edge == (assertion == Kind::WordEdge);
  }

  // Up to the states that wait for a character.
  void follow(const Path& path, size_t at) {
    for (pending_.push_back(path.state); !pending_.empty();) {
      const int64_t index = pending_.back();
      pending_.pop_back();
      if (visited_at_[index] == at) continue;
      visited_at_[index] = at;
      if (index == std::ssize(regex_.states)) {
        best_ = {path.begin, at};
        continue;
      }
      const auto [kind, operand] = regex_.states[index];
      if (kind == Kind::Fork || kind == Kind::Jump) pending_.push_back(index + operand);
      if (kind == Kind::Consume) {
        waiting_.push_back({index, path.begin});
      } else if (kind == Kind::Fork || (kind != Kind::Jump && holds(kind, at))) {
        pending_.push_back(index + 1);
      }
    }
  }

  const Regex& regex_;
  std::u32string_view text_;
  std::vector<size_t> visited_at_;
  std::vector<int64_t> pending_;
  std::vector<Path> waiting_;
  std::optional<TextSpan> best_;
};

}  // namespace

std::optional<TextSpan> find_match(const Regex& regex, std::u32string_view text, bool is_anchored) {
  return Matcher(regex, text).find(is_anchored);
}

}  // namespace keel::onnx
