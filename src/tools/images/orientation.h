// EXIF's eight orientations: how a camera's stored rows turn into the upright picture.
#pragma once

#include <string_view>

#include "tools/images/picture.h"

namespace keelrt::tools::images {

constexpr std::string_view kExifMark("Exif\0\0", 6);

class Orientation {
 public:
  Orientation() = default;
  explicit Orientation(uint64_t tag);
  // `exif` starts with its mark or its TIFF header. Where it is damaged or says nothing, the picture is upright as it
  // is.
  explicit Orientation(std::string_view exif);

  [[nodiscard]] Size upright_size(Size stored) const { return swaps_ ? Size{stored.width, stored.height} : stored; }
  // Where a region of the upright picture is stored.
  [[nodiscard]] Region stored_region(Region upright, Size stored) const;
  [[nodiscard]] Picture upright(const Picture& stored, Canvas& canvas) const;

 private:
  // The stored picture is mirrored first, and then its axes are swapped.
  bool reverses_rows_ = false;
  bool reverses_columns_ = false;
  bool swaps_ = false;
};

}  // namespace keelrt::tools::images
