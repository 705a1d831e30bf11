#include "cli/images/preparer.h"

#include <cmath>
#include <cstring>

#include "cli/images/decoders.h"

namespace keelrt::cli::images {
namespace {

Size resized_size(const Preparation& preparation, Size from) {
  const int64_t side = preparation.shorter_side;
  if (side == 0) return preparation.stretched;
  return from.width <= from.height ? Size{side * from.height / from.width, side}
                                   : Size{side, side * from.width / from.height};
}

// Halves round to even, as in Python.
int64_t centred(int64_t whole, int64_t part) { return std::llrint(static_cast<double>(whole - part) / 2); }

// ITU-R 601 luma, in the first channel.
void make_grey(const Picture& picture) {
  for (int64_t y = 0; y < picture.size.height; ++y) {
    for (int64_t x = 0; x < picture.size.width; ++x) {
      uint8_t* pixel = picture.row(y) + x * kPixelBytes;
      pixel[0] = (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16;
    }
  }
}

void pack_colours(const uint8_t* from, int64_t width, bool is_bgr, uint8_t* to) {
  const auto pixel = [&](int64_t x) {
    uint32_t word = 0;
    std::memcpy(&word, from + x * kPixelBytes, kPixelBytes);
    return is_bgr ? __builtin_bswap32(word) >> 8 : word;
  };
  // Each pixel's spare byte is overwritten by the next.
  for (int64_t x = 0; x + 1 < width; ++x) {
    const uint32_t word = pixel(x);
    std::memcpy(to + 3 * x, &word, kPixelBytes);
  }
  const uint32_t last = pixel(width - 1);
  std::memcpy(to + 3 * (width - 1), &last, 3);
}

}  // namespace

Region Preparer::region_for(Size upright) {
  if (upright != planned_) {
    const auto [height, width] = resized_size(preparation_, upright);
    const Size crop = preparation_.crop;
    planned_ = {};
    down_ = Taps(preparation_.filter, upright.height, height, centred(height, crop.height), crop.height);
    across_ = Taps(preparation_.filter, upright.width, width, centred(width, crop.width), crop.width);
    planned_ = upright;
  }
  return {down_.first, across_.first, {down_.length, across_.length}};
}

void Preparer::decode(std::string_view file) {
  const bool is_jpeg = file.starts_with("\xff\xd8");
  if (file.empty()) reject("the file is empty");
  if (!is_jpeg && !file.starts_with("\x89PNG")) reject("it is neither a JPEG nor a PNG file");
  Orientation orientation;
  const auto choose = [&](Size stored, Orientation found) {
    orientation = found;
    return found.stored_region(region_for(found.upright_size(stored)), stored);
  };
  const Picture stored = (is_jpeg ? decode_jpeg : decode_png)(file, {preparation_.most_pixels, choose}, canvases_[0]);
  decoded_ = orientation.upright(stored, canvases_[1]);
  if (preparation_.channels == 1) make_grey(decoded_);
}

void Preparer::resize_into(uint8_t* pixels) {
  const Picture crop = resize_down(resize_across(decoded_, across_, canvases_[2]), down_, canvases_[3]);
  const int64_t width = crop.size.width;
  for (int64_t y = 0; y < crop.size.height; ++y) {
    if (preparation_.channels == 3) {
      pack_colours(crop.row(y), width, preparation_.is_bgr, pixels + 3 * y * width);
    } else {
      for (int64_t x = 0; x < width; ++x) pixels[y * width + x] = crop.row(y)[x * kPixelBytes];
    }
  }
}

}  // namespace keelrt::cli::images
