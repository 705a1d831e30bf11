// Shape profiles, and the sizes at which they have a model tuned.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace keel::tuning {

using Sizes = std::vector<int64_t>;

// The three have one rank, and do not fall along any axis.
struct ShapeRange {
  std::string input;
  int profile = 0;
  Sizes min, opt, max;

  bool operator==(const ShapeRange&) const = default;
};

// A shape for each input.
struct Point {
  std::vector<Sizes> shapes;
  bool was_asked = false;  // it is a profile's min, opt or max
};

// Each profile has a range for each input. The most important come first: opt, then from level 2 min and max, and from
// level 3 sizes between those, about a factor of two apart.
std::vector<Point> points_to_tune(std::span<const std::vector<ShapeRange>> profiles, int level);

}  // namespace keel::tuning
