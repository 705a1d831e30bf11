// JPEG and PNG files as the colours that Pillow's convert("RGB") gives. A damaged or oversized file is an error.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "cli/images/orientation.h"
#include "cli/text.h"

namespace keelrt::cli::images {

struct DecodeRequest {
  int64_t most_pixels;
  // Called once. Gives the region of the stored picture that the decoder is to return.
  keel::FunctionRef<Region(Size, Orientation)> choose;

  // Before any memory is taken for the picture.
  void check(Size size) const {
    if (size.height > most_pixels / size.width) {
      reject("it is too large: {}x{} pixels, and --max-pixels is {}", size.width, size.height, most_pixels);
    }
  }
};

Picture decode_jpeg(std::string_view file, const DecodeRequest& request, Canvas& canvas);
Picture decode_png(std::string_view file, const DecodeRequest& request, Canvas& canvas);

}  // namespace keelrt::cli::images
