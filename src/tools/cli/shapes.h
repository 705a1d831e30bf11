// The --shapes flag, in trtexec's syntax: "ids:1x128,mask:1x128".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/named_shapes.h"
#include "tools/common/host_tensor.h"

namespace keelrt::tools::cli {

using keel::list_items;

struct ShapeRule {
  std::string pattern;  // an input's name, in which * stands for any text
  Shape shape;

  [[nodiscard]] bool matches(std::string_view name) const;
};

// A shape with no name, on its own, is for every input.
std::vector<ShapeRule> parse_shape_list(std::string_view text);
// The same, but no name may come twice.
std::vector<ShapeRule> parse_shapes(std::string_view text);

// That of the rule with this very name, else that of the first pattern that matches, else null.
const Shape* shape_for(const std::vector<ShapeRule>& rules, std::string_view name);

}  // namespace keelrt::tools::cli
