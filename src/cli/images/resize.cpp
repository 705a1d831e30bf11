// SSE2 is enough here, and needs no dispatch: decoding a picture takes several times as long as resizing it.
#include "cli/images/resize.h"

#include <emmintrin.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/checked.h"

namespace keelrt::cli::images {
namespace {

constexpr int64_t kGroup = 4;  // the pixels in a vector
// Sums of bytes times weights must fit 31 bits, with room for a filter's overshoot.
constexpr int kMostShift = 22;

double radius_of(Filter filter) { return filter == Filter::Bilinear ? 1 : filter == Filter::Bicubic ? 2 : 3; }

double weight_at(Filter filter, double x) {
  const auto sinc = [](double t) { return t == 0 ? 1 : std::sin(t * std::numbers::pi) / (t * std::numbers::pi); };
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::Bilinear) return 1 - x;
  if (filter == Filter::Lanczos) return sinc(x) * sinc(x / 3);
  // Catmull-Rom
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

__m128i load(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

// Each is the four sums of a pixel.
__m128i to_bytes(__m128i a, __m128i b, __m128i c, __m128i d, __m128i shift) {
  return _mm_packus_epi16(_mm_packs_epi32(_mm_sra_epi32(a, shift), _mm_sra_epi32(b, shift)),
                          _mm_packs_epi32(_mm_sra_epi32(c, shift), _mm_sra_epi32(d, shift)));
}

// Adds two pixels of each half of `pairs`, whose channels alternate, with the weights of `low` and `high`.
void add_pairs(__m128i pairs, __m128i low, __m128i high, __m128i& low_sum, __m128i& high_sum) {
  low_sum = _mm_add_epi32(low_sum, _mm_madd_epi16(_mm_unpacklo_epi8(pairs, _mm_setzero_si128()), low));
  high_sum = _mm_add_epi32(high_sum, _mm_madd_epi16(_mm_unpackhi_epi8(pairs, _mm_setzero_si128()), high));
}

// Rows end on a whole vector.
Picture make_padded(Canvas& canvas, Size size) {
  return canvas.make({size.height, keel::round_up(size.width, kGroup)}).part({0, 0, size});
}

}  // namespace

Taps::Taps(Filter filter, int64_t from, int64_t to, int64_t offset, int64_t count) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(step, 1.0);
  const double radius = radius_of(filter) * stretch;
  const auto centre = [&](int64_t pixel) { return (static_cast<double>(offset + pixel) + 0.5) * step; };
  const auto edge = [&](double at) { return std::clamp<int64_t>(static_cast<int64_t>(std::floor(at + 0.5)), 0, from); };
  first = edge(centre(0) - radius);
  length = edge(centre(count - 1) + radius) - first;
  for (int64_t pixel = 0; pixel < count; ++pixel)
    per_pixel = std::max(per_pixel, edge(centre(pixel) + radius) - edge(centre(pixel) - radius));
  per_pixel = keel::round_up(per_pixel, kGroup);

  std::vector<double> exact(count * per_pixel);
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    const int64_t begin = edge(centre(pixel) - radius);
    const int64_t end = edge(centre(pixel) + radius);
    // At the end of the span the spare weights go first, so that less than a vector is read past it.
    const int64_t start = std::max(first, std::min(begin, first + length - per_pixel));
    const std::span own = std::span(exact).subspan(pixel * per_pixel + begin - start, end - begin);
    for (int64_t x = begin; x < end; ++x)
      own[x - begin] = weight_at(filter, std::abs(static_cast<double>(x) + 0.5 - centre(pixel)) / stretch);
    const double sum = std::accumulate(own.begin(), own.end(), 0.0);
    for (double& weight : own) weight /= sum;
    starts.push_back(static_cast<int32_t>(start - first));
  }
  const double largest = std::ranges::max(exact);
  for (shift = kMostShift; std::ldexp(largest, shift) > INT16_MAX;) --shift;
  const double one = std::ldexp(1.0, shift);
  weights.reserve(exact.size());
  for (const double weight : exact) weights.push_back(static_cast<int16_t>(_mm_cvtsd_si32(_mm_set_sd(weight * one))));
}

Picture resize_across(const Picture& source, const Taps& taps, Canvas& canvas) {
  const int64_t width = std::ssize(taps.starts);
  const Picture result = make_padded(canvas, {source.size.height, width});
  const __m128i half = _mm_set1_epi32(1 << (taps.shift - 1));
  const __m128i shift = _mm_cvtsi32_si128(taps.shift);
  // Four rows at a time share their weights.
  for (int64_t top = 0; top < source.size.height; top += kGroup) {
    const uint8_t* from[kGroup];
    uint8_t* to[kGroup];
    for (int64_t i = 0; i < kGroup; ++i) {
      from[i] = source.row(std::min(top + i, source.size.height - 1));
      to[i] = result.row(std::min(top + i, source.size.height - 1));
    }
    const int16_t* weights = taps.weights.data();
    const int32_t* starts = taps.starts.data();
    const int64_t per_pixel = taps.per_pixel;
    for (int64_t x = 0; x < width; ++x) {
      __m128i sums[kGroup] = {half, half, half, half};
      for (int64_t tap = starts[x], end = tap + per_pixel; tap < end; tap += kGroup, weights += kGroup) {
        // Unpacking a vector with its own upper half pairs pixel 0 with 2, and 1 with 3.
        const __m128i four = _mm_shufflelo_epi16(_mm_loadu_si64(weights), _MM_SHUFFLE(3, 1, 2, 0));
        const __m128i even = _mm_shuffle_epi32(four, 0);
        const __m128i odd = _mm_shuffle_epi32(four, 0x55);
#pragma GCC unroll 4
        for (int64_t i = 0; i < kGroup; ++i) {
          const uint8_t* pixels = from[i] + tap * kPixelBytes;
          add_pairs(_mm_unpacklo_epi8(_mm_loadu_si64(pixels), _mm_loadu_si64(pixels + 8)), even, odd, sums[i], sums[i]);
        }
      }
      __m128i bytes = to_bytes(sums[0], sums[1], sums[2], sums[3], shift);
#pragma GCC unroll 4
      for (uint8_t* row : to) {
        _mm_storeu_si32(row + x * kPixelBytes, bytes);
        bytes = _mm_srli_si128(bytes, kPixelBytes);
      }
    }
  }
  return result;
}

Picture resize_down(const Picture& source, const Taps& taps, Canvas& canvas) {
  const Picture result = make_padded(canvas, {std::ssize(taps.starts), source.size.width});
  const __m128i half = _mm_set1_epi32(1 << (taps.shift - 1));
  const __m128i shift = _mm_cvtsi32_si128(taps.shift);
  const int64_t last_row = source.size.height - 1;
  const int64_t per_pixel = taps.per_pixel;
  for (int64_t y = 0; y < result.size.height; ++y) {
    const int16_t* weights = &taps.weights[y * per_pixel];
    const int64_t start = taps.starts[y];
    uint8_t* to = result.row(y);
    for (int64_t byte = 0; byte < result.row_bytes; byte += sizeof(__m128i)) {
      __m128i sums[kGroup] = {half, half, half, half};
      for (int64_t tap = 0; tap < per_pixel; tap += 2) {
        const __m128i both = _mm_shuffle_epi32(_mm_loadu_si32(weights + tap), 0);
        const __m128i upper = load(source.row(std::min(start + tap, last_row)) + byte);
        const __m128i lower = load(source.row(std::min(start + tap + 1, last_row)) + byte);
        add_pairs(_mm_unpacklo_epi8(upper, lower), both, both, sums[0], sums[1]);
        add_pairs(_mm_unpackhi_epi8(upper, lower), both, both, sums[2], sums[3]);
      }
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + byte), to_bytes(sums[0], sums[1], sums[2], sums[3], shift));
    }
  }
  return result;
}

}  // namespace keelrt::cli::images
