#include "tools/images/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/checked.h"

namespace keelrt::tools::images {
namespace {

// Sums of bytes times weights must fit 31 bits, with room for a filter's overshoot.
constexpr int kMostShift = 22;

double radius_of(Filter filter) { return filter == Filter::Lanczos ? 3 : filter == Filter::Bicubic ? 2 : 1; }

double weight_at(Filter filter, double x) {
  const auto sinc = [](double t) { return t == 0 ? 1 : std::sin(t * std::numbers::pi) / (t * std::numbers::pi); };
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::Linear || filter == Filter::Bilinear) return 1 - x;
  if (filter == Filter::Lanczos) return sinc(x) * sinc(x / 3);
  // Catmull-Rom
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

}  // namespace

Taps::Taps(Filter filter, int64_t from, int64_t to, int64_t offset, int64_t count) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = filter == Filter::Linear ? 1 : std::max(step, 1.0);
  const double radius = radius_of(filter) * stretch;
  const auto centre = [&](int64_t pixel) { return (static_cast<double>(offset + pixel) + 0.5) * step; };
  const auto edge = [&](double at) { return std::clamp<int64_t>(static_cast<int64_t>(std::floor(at + 0.5)), 0, from); };
  first = edge(centre(0) - radius);
  length = edge(centre(count - 1) + radius) - first;
  for (int64_t pixel = 0; pixel < count; ++pixel)
    per_pixel = std::max(per_pixel, edge(centre(pixel) + radius) - edge(centre(pixel) - radius));
  per_pixel = keel::round_up(per_pixel, kBlockPixels);

  std::vector<double> exact(count * per_pixel);
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    const int64_t begin = edge(centre(pixel) - radius);
    const int64_t end = edge(centre(pixel) + radius);
    // At the end of the span the spare weights go first, so that less than a block is read past it.
    const int64_t start = std::max(first, std::min(begin, first + length - per_pixel));
    const std::span own = std::span(exact).subspan(pixel * per_pixel + begin - start, end - begin);
    for (int64_t x = begin; x < end; ++x)
      own[x - begin] = weight_at(filter, std::abs(static_cast<double>(x) + 0.5 - centre(pixel)) / stretch);
    const double sum = std::accumulate(own.begin(), own.end(), 0.0);
    for (double& weight : own) weight /= sum;
    starts.push_back(static_cast<int32_t>(start - first));
  }
  const double largest = std::ranges::max(exact);
  for (shift = kMostShift; std::ldexp(largest, shift) >= INT16_MAX;) --shift;
  const double one = std::ldexp(1.0, shift);
  weights.reserve(exact.size());
  for (const double weight : exact) weights.push_back(static_cast<int16_t>(weight * one + std::copysign(0.5, weight)));
}

SpreadTaps::SpreadTaps(Taps taps) : Taps(std::move(taps)), count(std::ssize(starts)) {
  starts.resize(keel::round_up(count, kGroup));
  weights.resize(starts.size() * per_pixel);
  std::vector<int16_t> spread(kBlockPixels * weights.size());
  int16_t* next = spread.data();
  const auto add_pair = [&](int64_t pixel, int64_t tap) {
    for (int channel = 0; channel < kBlockPixels; ++channel) {
      *next++ = weights[pixel * per_pixel + tap];
      *next++ = weights[pixel * per_pixel + tap + 2];
    }
  };
  for (int64_t group = 0; group < count; group += kGroup) {
    for (int64_t block = 0; block < per_pixel; block += kBlockPixels) {
      for (int64_t pixel = group; pixel < group + kBlockPixels; ++pixel) {
        for (const int64_t tap : {block, block + 1}) {
          add_pair(pixel, tap);
          add_pair(pixel + kBlockPixels, tap);
        }
      }
    }
  }
  weights = std::move(spread);
}

}  // namespace keelrt::tools::images
