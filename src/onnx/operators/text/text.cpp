// The operators that read the characters of strings. Each is a step on the host.
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "base/unicode.h"
#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/text/text_values.h"

namespace keel::onnx {
namespace {

using Tensors = std::vector<Tensor>;
using Regex = std::shared_ptr<const RE2>;

Items join_strings(NodeContext& node) {
  const Shape shape = broadcast_shapes(node.builder(), text_input(node, 0).shape(), text_input(node, 1).shape());
  const auto run = [](const Tensors& inputs, std::span<int64_t> /*sizes*/) {
    StringTable& strings = RunStrings::current();
    const Tensor result(DType::I64, inputs[0].shape());
    strings.expect(result.size());
    std::string joined;
    std::ranges::transform(
        inputs[0].elements<int64_t>(), inputs[1].elements<int64_t>(), result.elements<int64_t>().begin(),
        [&](int64_t a, int64_t b) { return strings.intern(joined.assign(strings.text(a)).append(strings.text(b))); });
    return Tensors{result};
  };
  const Values operands{broadcast(text_input(node, 0), shape), broadcast(text_input(node, 1), shape)};
  return {Item(on_host(node, {"join strings", run, true}, operands, {{DType::I64, shape}})[0], true)};
}

// A search finds the longest of the matches that begin first, as in ONNX Runtime's Tokenizer.
Regex compile_regex(std::string_view pattern) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(true);
  auto regex = std::make_shared<const RE2>(pattern, options);
  if (!regex->ok()) {
    fail(ErrorCode::InvalidModel, "the pattern \"{}\" cannot be used: {}", pattern.substr(0, 100),
         regex->error().substr(0, 200));
  }
  return regex;
}

Items full_match(NodeContext& node) {
  const auto matches = [regex = compile_regex(node.required<std::string_view>("pattern"))](
                           StringTable& strings, int64_t id) { return RE2::FullMatch(strings.text(id), *regex); };
  return {map_on_host<int64_t, uint8_t>(node, "match strings", text_input(node, 0), DType::Bool, matches)};
}

// The words of each string along a new last axis, filled up with `padding`, and their counts. `split` appends them.
Items split_each(NodeContext& node, std::function<void(std::string_view, Texts&)> split, std::string_view padding) {
  const Value x = text_input(node, 0);
  const auto run = [split = std::move(split), padding = std::string(padding)](const Tensors& inputs,
                                                                              std::span<int64_t> sizes) {
    StringTable& strings = RunStrings::current();
    Texts parts;
    Integers all;
    Integers counts;
    for (const int64_t id : inputs[0].elements<int64_t>()) {
      parts.clear();
      split(strings.text(id), parts);
      for (const std::string_view word : parts) all.push_back(strings.intern(word));
      counts.push_back(std::ssize(parts));
    }
    sizes[0] = counts.empty() ? 0 : std::ranges::max(counts);
    Integers shape = inputs[0].shape();
    shape.push_back(sizes[0]);
    const Tensor words(DType::I64, shape);
    std::ranges::fill(words.elements<int64_t>(), strings.intern(padding));
    for (int64_t row = 0, next = 0; row < std::ssize(counts); next += counts[row++])
      std::copy_n(all.data() + next, counts[row], words.elements<int64_t>().data() + (row * sizes[0]));
    return Tensors{words, Tensor::of(DType::I64, inputs[0].shape(), counts)};
  };
  const Dim most = new_size(node);
  const Values results = on_host(node, {"split strings", run}, {x},
                                 {{DType::I64, spliced(x.shape(), x.rank(), x.rank(), {most})}, x.type()}, {most});
  return {Item(results[0], true), results[1]};
}

// A negative `cuts` sets no limit.
void split_at(std::string_view text, std::string_view delimiter, int64_t cuts, Texts& words) {
  if (text.empty()) return;
  for (size_t next = 0; cuts != 0 && (next = text.find(delimiter)) != std::string_view::npos;
       cuts -= cuts > 0 ? 1 : 0) {
    words.emplace_back(text.data(), next);
    text.remove_prefix(next + delimiter.size());
  }
  words.push_back(text);
}

// As split_at(), at each run of white space.
void split_at_spaces(std::string_view text, int64_t cuts, Texts& words) {
  const auto is_space = [](char c) { return c <= ' ' && (c == ' ' || (c >= '\t' && c <= '\r')); };
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end; cuts -= cuts > 0 ? 1 : 0) {
    while (is_space(*next)) ++next;
    const char* const first = next;
    if (cuts == 0) next = end;
    while (next != end && !is_space(*next)) ++next;
    words.emplace_back(first, next - first);
  }
}

Items split_strings(NodeContext& node) {
  const auto split = [delimiter = std::string(node.find<std::string_view>("delimiter").value_or("")),
                      cuts = node.integer("maxsplit", -1)](std::string_view text, Texts& words) {
    delimiter.empty() ? split_at_spaces(text, cuts, words) : split_at(text, delimiter, cuts, words);
  };
  return split_each(node, split, "");
}

// The matches in the pieces, or what lies between them. The search starts afresh after each match.
Texts cut_by(const RE2& regex, const Texts& pieces, bool keeps_matches, size_t shortest) {
  Texts kept;
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      re2::StringPiece match;
      const bool is_found = regex.Match(rest, 0, rest.size(), RE2::UNANCHORED, &match, 1);
      const size_t begin = is_found ? match.data() - rest.data() : rest.size();
      const size_t length = is_found ? match.size() : 0;
      const std::string_view part = keeps_matches ? rest.substr(begin, length) : rest.substr(0, begin);
      const bool is_long_enough = code_points(part).size() >= shortest;
      if (is_long_enough) kept.push_back(part);
      rest.remove_prefix(begin);
      const bool is_stuck = length == 0 || (keeps_matches && !is_long_enough);
      rest.remove_prefix(is_stuck ? to_utf8(code_points(rest.substr(0, 4)).substr(0, 1)).size() : length);
    }
  }
  return kept;
}

Items tokenise(NodeContext& node) {
  Texts patterns = node.find<Texts>("separators").value_or(Texts());
  const bool keeps_matches = patterns.empty() || patterns == Texts{""};
  // An empty separator gives each character, and each byte that belongs to none.
  if (keeps_matches) patterns = {patterns.empty() ? node.required<std::string_view>("tokenexp") : R"((?s).|\C)"};
  node.ignore("tokenexp");
  std::vector<Regex> regexes;
  std::ranges::transform(patterns, std::back_inserter(regexes), compile_regex);
  const auto split = [regexes, keeps_matches, marks = node.flag("mark"),
                      shortest = std::max<int64_t>(node.integer("mincharnum", 1), 1)](std::string_view text,
                                                                                      Texts& words) {
    Texts pieces{text};
    for (const Regex& regex : regexes) pieces = cut_by(*regex, pieces, keeps_matches, shortest);
    if (marks) words.emplace_back("\x02");
    words.insert(words.end(), pieces.begin(), pieces.end());
    if (marks) words.emplace_back("\x03");
  };
  return split_each(node, split, node.required<std::string_view>("pad_value"));
}

using CaseChange = char32_t (*)(char32_t);

std::string in_case(std::string_view bytes, CaseChange change) {
  if (change == nullptr) return std::string(bytes);
  std::u32string text = code_points(bytes);
  std::ranges::transform(text, text.begin(), change);
  return to_utf8(text);
}

Items normalise_strings(NodeContext& node) {
  node.ignore("locale");  // letter case follows Unicode, whatever the language
  const Value x = text_input(node, 0);
  node.builder().require(x.rank() == 2 ? is_equal(x.dim(0), 1) : Dim(x.rank() == 1 ? 1 : 0),
                         "its input has shape {}, but must be a vector or one row", {x.shape()});
  const std::string_view action = node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const CaseChange change = action == "NONE" ? nullptr : action == "LOWER" ? to_lower : to_upper;
  const CaseChange for_comparing = node.flag("is_case_sensitive") ? nullptr : to_lower;
  std::set<std::string> stop_words;
  for (const std::string_view word : node.find<Texts>("stopwords").value_or(Texts()))
    stop_words.insert(in_case(word, for_comparing));
  const auto run = [=](const Tensors& inputs, std::span<int64_t> sizes) {
    StringTable& strings = RunStrings::current();
    Integers kept;
    for (const int64_t id : inputs[0].elements<int64_t>()) {
      if (stop_words.empty() || !stop_words.contains(in_case(strings.text(id), for_comparing)))
        kept.push_back(strings.intern(in_case(strings.text(id), change)));
    }
    if (kept.empty()) kept.push_back(strings.intern(""));
    sizes[0] = std::ssize(kept);
    return Tensors{Tensor::of(DType::I64, {sizes[0]}, kept)};
  };
  const Dim count = new_size(node);
  const Value kept = on_host(node, {"normalise strings", run}, {x}, {{DType::I64, {count}}}, {count})[0];
  return {Item(along_axis(kept, x.rank() - 1, x.rank()), true)};
}

}  // namespace

Operators text_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"StringConcat", join_strings},
      {"StringSplit", split_strings},
      {"StringNormalizer", normalise_strings},
      {"RegexFullMatch", full_match},
      {"com.microsoft.Tokenizer", tokenise},
  });
  return kRows;
}

}  // namespace keel::onnx
