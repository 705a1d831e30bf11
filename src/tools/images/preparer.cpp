#include "tools/images/preparer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tools/images/decoders.h"

namespace keelrt::tools::images {
namespace {

// A picture of up to this many pixels, such as a phone's photo, is not charged to the shared budget, and its thread
// keeps the memory.
constexpr int64_t kLargePixels = int64_t{16} << 20;
constexpr int64_t kBudgetPixels = int64_t{256} << 20;
// This is libpng's limit. The filter's weights take far more memory for each pixel of a side than the picture does.
constexpr int64_t kLongestSide = 1'000'000;

// YOLO's grey.
constexpr int kPadding = 114;

Size letterboxed_size(Size input, Size from) {
  const auto real = [](int64_t side) { return static_cast<double>(side); };
  const double gain = std::min(real(input.height) / real(from.height), real(input.width) / real(from.width));
  const auto scaled = [&](int64_t side) { return std::max<int64_t>(std::llrint(real(side) * gain), 1); };
  return {scaled(from.height), scaled(from.width)};
}

Size resized_size(const Preparation& preparation, Size from) {
  if (preparation.letterboxes) return letterboxed_size(preparation.crop, from);
  const int64_t side = preparation.shorter_side;
  if (side == 0) return preparation.stretched;
  return from.width <= from.height ? Size{side * from.height / from.width, side}
                                   : Size{side, side * from.width / from.height};
}

// Halves round to even, as in Python.
int64_t centred(int64_t whole, int64_t part) { return std::llrint(static_cast<double>(whole - part) / 2); }

// ITU-R 601 luma, in the first channel.
void make_grey(const Picture& picture) {
  picture.for_each_pixel(
      [](uint8_t* pixel) { pixel[0] = (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16; });
}

}  // namespace

std::shared_ptr<void> PixelBudget::take(int64_t pixels) {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return taken_ == 0 || taken_ + pixels <= kBudgetPixels; });
  taken_ += pixels;
  lock.unlock();
  return {this, [pixels](PixelBudget* budget) {
            const std::scoped_lock held(budget->mutex_);
            budget->taken_ -= pixels;
            budget->returned_.notify_all();
          }};
}

Preparer::Preparer(const Preparation& preparation, PixelBudget& budget)
    : preparation_(preparation),
      budget_(budget),
      resizer_{.channels = preparation.channels, .uses_avx2 = preparation.uses_avx2} {
  if (preparation.is_bgr && preparation.channels == 3) resizer_.order = {2, 1, 0};
}

void Preparer::admit(Size size) {
  const int64_t pixels = size.height * size.width;
  if (pixels > preparation_.most_pixels)
    reject("it is too large: {}x{} pixels, and --max-pixels is {}", size.width, size.height, preparation_.most_pixels);
  if (std::max(size.height, size.width) > kLongestSide)
    reject("it is too large: {}x{} pixels, and a side may have {}", size.width, size.height, kLongestSide);
  if (pixels > kLargePixels) share_ = budget_.take(pixels);
}

void Preparer::release() {
  if (share_) canvases_ = {};
  share_.reset();
}

Region Preparer::region_for(Size upright) {
  if (upright != planned_) {
    const auto [height, width] = resized_size(preparation_, upright);
    const Size crop = preparation_.letterboxes ? Size{height, width} : preparation_.crop;
    planned_ = {};
    resizer_.down = Taps(preparation_.filter, upright.height, height, centred(height, crop.height), crop.height);
    resizer_.across =
        SpreadTaps(Taps(preparation_.filter, upright.width, width, centred(width, crop.width), crop.width));
    planned_ = upright;
  }
  return {resizer_.down.first, resizer_.across.first, {resizer_.down.length, resizer_.across.length}};
}

Placement Preparer::placement() const {
  const Size input = preparation_.crop;
  const Size size = letterboxed_size(input, planned_);
  return {planned_, {(input.height - size.height) / 2, (input.width - size.width) / 2, size}};
}

void Preparer::resize_into(uint8_t* pixels) {
  resizer_(decoded_, canvases_[2], pixels);
  if (!preparation_.letterboxes) return;
  // The rows move apart in place, so the last goes first.
  const auto [top, left, size] = placement().region;
  const int64_t channels = preparation_.channels;
  const int64_t row_bytes = size.width * channels;
  int64_t end = preparation_.bytes();
  for (int64_t y = size.height; y-- > 0;) {
    const int64_t start = (((top + y) * preparation_.crop.width) + left) * channels;
    std::memmove(pixels + start, pixels + (y * row_bytes), row_bytes);
    std::memset(pixels + start + row_bytes, kPadding, end - start - row_bytes);
    end = start;
  }
  std::memset(pixels, kPadding, end);
}

void Preparer::decode(std::string_view file) {
  Orientation orientation;
  const auto choose = [&](Size stored, Orientation found) {
    orientation = found;
    return found.stored_region(region_for(found.upright_size(stored)), stored);
  };
  const Picture stored = decode_image(file, {[&](Size size) { admit(size); }, choose}, canvases_[0]);
  decoded_ = orientation.upright(stored, canvases_[1]);
  if (preparation_.channels == 1) make_grey(decoded_);
}

}  // namespace keelrt::tools::images
