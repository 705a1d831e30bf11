#include "tools/cli/shapes.h"

#include "tools/common/text.h"

namespace keelrt::tools::cli {

bool ShapeRule::matches(std::string_view name) const { return keel::matches_pattern(name, pattern); }

std::vector<ShapeRule> parse_shape_list(std::string_view text) {
  const std::vector<std::string> items = list_items(text);
  if (items.size() == 1 && items[0].find(':') == std::string::npos) return {{"*", keel::parse_sizes(items[0])}};
  std::vector<ShapeRule> rules;
  for (const std::string& item : items) {
    auto [name, shape] = keel::parse_named_shape(item);
    rules.push_back({std::move(name), std::move(shape)});
  }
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

}  // namespace keelrt::tools::cli
