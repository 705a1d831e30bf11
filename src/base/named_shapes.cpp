#include "base/named_shapes.h"

#include "base/error.h"
#include "base/scan.h"
#include "base/text.h"
#include "base/unicode.h"

namespace keel {
namespace {

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// A lone quote is part of the name, as in x'.
std::string_view unquoted(std::string_view name) {
  const bool is_quoted = name.size() > 1 && name.front() == name.back() && (name[0] == '\'' || name[0] == '"');
  return is_quoted ? name.substr(1, name.size() - 2) : name;
}

[[noreturn]] void refuse_shape(const std::string& fault, const ShapeSyntax& syntax) {
  fail(ErrorCode::InvalidArgument, "{}; write it as in {}", fault, syntax.example);
}

}  // namespace

std::vector<std::string> list_items(std::string_view text) {
  // Text pasted from a page brings no-break spaces.
  const std::string plain = replaced(std::string(text), "\u00a0", " ");
  std::vector<std::string> items;
  for (std::string_view rest = plain; !rest.empty();) {
    // Each item may be the start of a file, as in --shapes "$(cat a),$(cat b)".
    const std::string item = decode_text(trimmed(take_until(rest, ",\r\n")));
    if (!trimmed(item).empty()) items.emplace_back(trimmed(item));
  }
  return items;
}

std::vector<int64_t> parse_sizes(std::string_view text, const ShapeSyntax& syntax) {
  const std::string plain = replaced(lower_case(text), "\u00d7", "x");
  if (plain.empty() || plain == "scalar") return {};
  if (plain.ends_with('x')) refuse_shape(formatted("\"{}\" lacks its last size", text), syntax);
  std::vector<int64_t> shape;
  for (std::string_view rest = plain; !rest.empty();) {
    const std::string_view axis = trimmed(take_until(rest, syntax.separators));
    const std::optional<int64_t> size = parse_count(axis);
    if (!size) refuse_shape(formatted("\"{}\" in \"{}\" is not a size", axis, text), syntax);
    shape.push_back(*size);
  }
  return shape;
}

NamedShape parse_named_shape(std::string_view item, const ShapeSyntax& syntax) {
  const size_t colon = item.rfind(':');
  const std::string_view name = colon == std::string_view::npos ? "" : unquoted(trimmed(item.substr(0, colon)));
  if (name.empty()) refuse_shape(formatted("\"{}\" names no input", item), syntax);
  return {std::string(name), parse_sizes(trimmed(item.substr(colon + 1)), syntax)};
}

}  // namespace keel
