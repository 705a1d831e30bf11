// Pixels in memory. Each has four bytes, which suits SIMD: red, green, blue, and one that means nothing.
#pragma once

#include <cstdint>
#include <memory>

#include "os/memory.h"

namespace keelrt::tools::images {

constexpr int64_t kPixelBytes = 4;

struct Size {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const Size&) const = default;
};

struct Region {
  int64_t top = 0;
  int64_t left = 0;
  Size size;
};

// Where a whole picture lies in a model's input.
struct Placement {
  Size picture;  // upright
  Region region;

  [[nodiscard]] double gain_x() const {
    return static_cast<double>(region.size.width) / static_cast<double>(picture.width);
  }
  [[nodiscard]] double gain_y() const {
    return static_cast<double>(region.size.height) / static_cast<double>(picture.height);
  }
};

// A view.
struct Picture {
  uint8_t* first = nullptr;
  int64_t row_bytes = 0;
  Size size;

  [[nodiscard]] uint8_t* row(int64_t y) const { return first + y * row_bytes; }
  [[nodiscard]] Picture part(const Region& region) const {
    return {row(region.top) + region.left * kPixelBytes, row_bytes, region.size};
  }
  template <class Visit>
  void for_each_pixel(const Visit& visit) const {
    for (int64_t y = 0; y < size.height; ++y) {
      for (int64_t x = 0; x < size.width; ++x) visit(row(y) + x * kPixelBytes);
    }
  }
};

// Holds one picture at a time. A little past the end of each row may be read.
class Canvas {
 public:
  // Uninitialised.
  Picture make(Size size) {
    const int64_t bytes = size.height * size.width * kPixelBytes + kSlackBytes;
    if (bytes > capacity_) {
      memory_.reset();
      capacity_ = 0;
      memory_ = keel::os::allocate(bytes);
      capacity_ = bytes;
    }
    return {static_cast<uint8_t*>(memory_.get()), size.width * kPixelBytes, size};
  }

 private:
  static constexpr int64_t kSlackBytes = 64;

  std::shared_ptr<void> memory_;
  int64_t capacity_ = 0;
};

}  // namespace keelrt::tools::images
