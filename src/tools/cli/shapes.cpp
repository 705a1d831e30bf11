#include "tools/cli/shapes.h"

#include "tools/common/text.h"

namespace keelrt::cli {
namespace {

constexpr std::string_view kExample = "write it as in input:1x3x224x224,mask:1x128";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

Shape parse_shape(std::string_view text) {
  const std::string plain = replaced(lower_case(text), "\u00d7", "x");
  if (plain.empty() || plain == "scalar") return {};
  if (plain.ends_with('x')) reject("\"{}\" lacks its last size; {}", text, kExample);
  Shape shape;
  for (std::string_view rest = plain; !rest.empty();) {
    const std::string_view axis = trimmed(take_until(rest, "x"));
    const std::optional<int64_t> size = parse_count(axis);
    if (!size) reject("\"{}\" in \"{}\" is not a size; {}", axis, text, kExample);
    shape.push_back(*size);
  }
  return shape;
}

// A name may hold colons, so the shape follows the last one.
ShapeRule parse_rule(std::string_view item, bool alone) {
  const size_t colon = item.rfind(':');
  if (colon == std::string_view::npos && alone) return {"*", parse_shape(item)};
  if (colon == std::string_view::npos) reject("\"{}\" names no input; {}", item, kExample);
  return {std::string(trimmed(item.substr(0, colon), " \t'\"")), parse_shape(trimmed(item.substr(colon + 1)))};
}

}  // namespace

bool ShapeRule::matches(std::string_view name) const { return keel::matches_pattern(name, pattern); }

std::vector<std::string> list_items(std::string_view text) {
  // Text pasted from a file or a page brings byte-order marks and no-break spaces.
  const std::string plain = replaced(replaced(std::string(text), "\ufeff", ""), "\u00a0", " ");
  std::vector<std::string> items;
  for (std::string_view rest = plain; !rest.empty();) {
    if (const std::string_view item = trimmed(take_until(rest, ",\r\n")); !item.empty()) items.emplace_back(item);
  }
  return items;
}

std::vector<ShapeRule> parse_shape_list(std::string_view text) {
  const std::vector<std::string> items = list_items(text);
  std::vector<ShapeRule> rules;
  for (const std::string& item : items) rules.push_back(parse_rule(item, items.size() == 1));
  return rules;
}

std::vector<ShapeRule> parse_shapes(std::string_view text) {
  std::vector<ShapeRule> rules = parse_shape_list(text);
  for (const ShapeRule& rule : rules) {
    if (std::ranges::count(rules, rule.pattern, &ShapeRule::pattern) > 1) reject("\"{}\" comes twice", rule.pattern);
  }
  return rules;
}

const Shape* shape_for(const std::vector<ShapeRule>& rules, std::string_view name) {
  auto rule = std::ranges::find(rules, name, &ShapeRule::pattern);
  if (rule == rules.end())
    rule = std::ranges::find_if(rules, [&](const ShapeRule& each) { return each.matches(name); });
  return rule != rules.end() ? &rule->shape : nullptr;
}

}  // namespace keelrt::cli
