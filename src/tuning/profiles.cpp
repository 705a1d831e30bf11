#include "tuning/profiles.h"

#include <algorithm>
#include <cmath>

namespace keel::tuning {
namespace {

using Shapes = std::vector<Sizes>;

constexpr int kMostSteps = 6;  // from min to opt, and from opt to max

Shapes corner(const std::vector<ShapeRange>& profile, Sizes ShapeRange::* which) {
  Shapes shapes;
  for (const ShapeRange& range : profile) shapes.push_back(range.*which);
  return shapes;
}

double log_size(int64_t size) { return std::log2(static_cast<double>(std::max<int64_t>(size, 1))); }

// Powers of two are the sizes that callers use most. Failing one, it is a multiple of the power of two that divides
// both ends, as strided models need.
int64_t between(int64_t low, int64_t high, double share) {
  const double exponent = std::lerp(log_size(low), log_size(high), share);
  const auto power = static_cast<int64_t>(std::exp2(std::round(exponent)));
  if (low < power && power < high) return power;
  const int64_t unit = std::max<int64_t>((low | high) & -(low | high), 1);
  return std::clamp<int64_t>(std::llround(std::exp2(exponent) / static_cast<double>(unit)) * unit, low, high);
}

std::vector<Shapes> ladder(const Shapes& low, const Shapes& high) {
  double doublings = 0;
  for (size_t input = 0; input < low.size(); ++input) {
    double growth = 0;
    for (size_t axis = 0; axis < low[input].size(); ++axis)
      growth += log_size(high[input][axis]) - log_size(low[input][axis]);
    doublings = std::max(doublings, growth);
  }
  const int steps = std::min(static_cast<int>(std::ceil(doublings - 1e-6)), kMostSteps);
  std::vector<Shapes> rungs;
  for (int step = 1; step < steps; ++step) {
    Shapes& shapes = rungs.emplace_back(low);
    for (size_t input = 0; input < low.size(); ++input) {
      for (size_t axis = 0; axis < low[input].size(); ++axis)
        shapes[input][axis] = between(low[input][axis], high[input][axis], static_cast<double>(step) / steps);
    }
  }
  return rungs;
}

}  // namespace

std::vector<Point> points_to_tune(std::span<const std::vector<ShapeRange>> profiles, int level) {
  std::vector<Point> points;
  const auto add = [&](const Shapes& shapes, bool was_asked) {
    if (std::ranges::find(points, shapes, &Point::shapes) == points.end()) points.push_back({shapes, was_asked});
  };
  for (const auto& profile : profiles) add(corner(profile, &ShapeRange::opt), true);
  if (level < 2) return points;
  for (const auto& profile : profiles) {
    add(corner(profile, &ShapeRange::min), true);
    add(corner(profile, &ShapeRange::max), true);
  }
  if (level < 3) return points;
  for (const auto& profile : profiles) {
    const Shapes opt = corner(profile, &ShapeRange::opt);
    for (const Shapes& shapes : ladder(corner(profile, &ShapeRange::min), opt)) add(shapes, false);
    for (const Shapes& shapes : ladder(opt, corner(profile, &ShapeRange::max))) add(shapes, false);
  }
  return points;
}

}  // namespace keel::tuning
