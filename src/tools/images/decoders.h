// Image files as the colours that Pillow's convert("RGB") gives. A damaged or oversized file is an error.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "tools/common/text.h"
#include "tools/images/orientation.h"

namespace keelrt::tools::images {

struct DecodeRequest {
  // Called first, before any memory is taken for the picture. It may wait, or fail.
  keel::FunctionRef<void(Size)> admit;
  // Called once. Gives the region of the stored picture that the decoder is to return.
  keel::FunctionRef<Region(Size, Orientation)> choose;
};

// The format is told by the contents.
bool is_image(std::string_view file);
Picture decode_image(std::string_view file, const DecodeRequest& request, Canvas& canvas);

Picture decode_jpeg(std::string_view file, const DecodeRequest& request, Canvas& canvas);
Picture decode_png(std::string_view file, const DecodeRequest& request, Canvas& canvas);
Picture decode_webp(std::string_view file, const DecodeRequest& request, Canvas& canvas);
Picture decode_tiff(std::string_view file, const DecodeRequest& request, Canvas& canvas);
Picture decode_bmp(std::string_view file, const DecodeRequest& request, Canvas& canvas);

// From cyan, magenta, yellow and black, in which 255 is no ink.
void inks_to_colours(const Picture& picture);

}  // namespace keelrt::tools::images
