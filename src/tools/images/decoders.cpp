#include "tools/images/decoders.h"

#include "os/delayed_library.h"

namespace keelrt::tools::images {
namespace {

void check_loaded(std::string_view format, const char* library, const std::string& failure) {
  if (failure.empty()) return;
  reject("{} files need {} beside the command, and the Microsoft Visual C++ Redistributable (x64) installed: {}",
         format, library, failure);
}

void require_libwebp() {
  constexpr const char* kLibrary = "libwebpdemux.dll";  // which loads libwebp
  static const std::string failure = keel::os::load_delayed_library(kLibrary);
  check_loaded("WebP", kLibrary, failure);
}

void require_libtiff() {
  constexpr const char* kLibrary = "tiff.dll";
  static const std::string failure = keel::os::load_delayed_library(kLibrary);
  check_loaded("TIFF", kLibrary, failure);
}

}  // namespace

Picture decode_image(std::string_view file, const DecodeRequest& request, Canvas& canvas) {
  using namespace std::string_view_literals;
  if (file.empty()) reject("the file is empty");
  if (file.starts_with("\xff\xd8")) return decode_jpeg(file, request, canvas);
  if (file.starts_with("\x89PNG")) return decode_png(file, request, canvas);
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP") {
    require_libwebp();
    return decode_webp(file, request, canvas);
  }
  for (const std::string_view mark : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (!file.starts_with(mark)) continue;
    require_libtiff();
    return decode_tiff(file, request, canvas);
  }
  if (file.starts_with("BM")) return decode_bmp(file, request, canvas);
  reject("it is not a JPEG, PNG, WebP, TIFF or BMP file");
}

void inks_to_colours(const Picture& picture) {
  picture.for_each_pixel([](uint8_t* pixel) {
    for (int channel = 0; channel < 3; ++channel) pixel[channel] = (pixel[channel] * pixel[3] + 127) / 255;
  });
}

}  // namespace keelrt::tools::images
