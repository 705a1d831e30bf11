// The --shapes flag, in trtexec's syntax: "ids:1x128,mask:1x128".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/host_tensor.h"

namespace keelrt::cli {

struct ShapeRule {
  std::string pattern;  // an input's name, in which * stands for any text
  Shape shape;

  [[nodiscard]] bool matches(std::string_view name) const;
};

// A shape with no name, on its own, is for every input.
std::vector<ShapeRule> parse_shapes(std::string_view text);

}  // namespace keelrt::cli
