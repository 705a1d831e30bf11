// From an image file's bytes to the model's: decoding, turning upright, resizing and cropping at the centre, with the
// sizes and offsets of torchvision's Resize and CenterCrop, or else padding, with those of Ultralytics' LetterBox.
#pragma once

#include <array>
#include <condition_variable>
#include <mutex>
#include <string_view>

#include "tools/images/resize.h"

namespace keelrt::tools::images {

struct Preparation {
  Size crop;                 // the model's input
  int64_t channels = 3;      // or 1, for grey
  int64_t shorter_side = 0;  // of the resized picture, which keeps its proportions; or 0 if it is given `stretched`
  Size stretched;
  bool letterboxes = false;  // in place of those two: the whole picture is fitted into the input, and padded
  Filter filter = Filter::Bilinear;
  bool is_bgr = false;
  int64_t most_pixels = 0;
  bool uses_avx2 = false;

  [[nodiscard]] int64_t bytes() const { return crop.height * crop.width * channels; }
};

// Bounds the pixels that all threads hold of large images. A single image may exceed it, alone.
class PixelBudget {
 public:
  // Waits for room, which is given back when the result goes.
  std::shared_ptr<void> take(int64_t pixels);

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  int64_t taken_ = 0;
};

// Each thread has its own, which keeps its memory from image to image.
class Preparer {
 public:
  Preparer(const Preparation& preparation, PixelBudget& budget);

  // The format is told by the contents. Fails with the reason if the file is damaged or too large.
  void decode(std::string_view file);
  // Writes the picture that was decoded last: rows, columns, channels.
  void resize_into(uint8_t* pixels);
  // Of that picture, if it is letterboxed.
  [[nodiscard]] Placement placement() const;
  // After each image, even one that failed.
  void release();

 private:
  void admit(Size size);
  // The region of the upright picture that the crop is made from.
  Region region_for(Size upright);

  Preparation preparation_;
  PixelBudget& budget_;
  std::shared_ptr<void> share_;  // of the budget, while a large image is held
  Size planned_;                 // what the taps are for
  Resizer resizer_;
  Picture decoded_;
  std::array<Canvas, 3> canvases_;
};

}  // namespace keelrt::tools::images
