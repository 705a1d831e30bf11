#include "tools/images/orientation.h"

#include <algorithm>
#include <cstring>

namespace keelrt::tools::images {
namespace {

// 0 if there is none.
uint64_t orientation_tag(std::string_view exif) {
  constexpr uint64_t kOrientation = 0x112;
  constexpr uint64_t kLongType = 4;
  constexpr uint64_t kEntryBytes = 12;
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return 0;
  const auto number = [&](uint64_t offset, uint64_t width) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < width && offset + width <= exif.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(exif[offset + (is_big_endian ? i : width - 1 - i)]);
    return value;
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t index = 0; index < number(directory, 2); ++index) {
    const uint64_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) == kOrientation) return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 0;
}

}  // namespace

Orientation::Orientation(uint64_t tag)
    : reverses_rows_(tag == 3 || tag == 4 || tag == 6 || tag == 7),
      reverses_columns_(tag == 2 || tag == 3 || tag == 7 || tag == 8),
      swaps_(tag >= 5 && tag <= 8) {}

Orientation::Orientation(std::string_view exif)
    : Orientation(orientation_tag(exif.substr(exif.starts_with(kExifMark) ? kExifMark.size() : 0))) {}

Region Orientation::stored_region(Region upright, Size stored) const {
  Region region = swaps_ ? Region{upright.left, upright.top, upright_size(upright.size)} : upright;
  if (reverses_rows_) region.top = stored.height - region.top - region.size.height;
  if (reverses_columns_) region.left = stored.width - region.left - region.size.width;
  return region;
}

Picture Orientation::upright(const Picture& stored, Canvas& canvas) const {
  if (!reverses_rows_ && !reverses_columns_ && !swaps_) return stored;
  const Picture result = canvas.make(upright_size(stored.size));
  const uint8_t* corner =
      stored.part({reverses_rows_ ? stored.size.height - 1 : 0, reverses_columns_ ? stored.size.width - 1 : 0}).first;
  int64_t down = reverses_rows_ ? -stored.row_bytes : stored.row_bytes;
  int64_t across = reverses_columns_ ? -kPixelBytes : kPixelBytes;
  if (swaps_) std::swap(down, across);
  // In strips, so that a swap finds the stored rows in the cache.
  constexpr int64_t kStrip = 64;
  for (int64_t left = 0; left < result.size.width; left += kStrip) {
    for (int64_t y = 0; y < result.size.height; ++y) {
      for (int64_t x = left; x < std::min(left + kStrip, result.size.width); ++x)
        std::memcpy(result.row(y) + x * kPixelBytes, corner + y * down + x * across, kPixelBytes);
    }
  }
  return result;
}

}  // namespace keelrt::tools::images
