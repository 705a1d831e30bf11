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

using Decode = Picture (*)(std::string_view, const DecodeRequest&, Canvas&);

// Null if the file is in none of the formats.
Decode decoder_for(std::string_view file) {
  using namespace std::string_view_literals;
  if (file.starts_with("\xff\xd8")) return decode_jpeg;
  if (file.starts_with("\x89PNG")) return decode_png;
  if (file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP") return decode_webp;
  for (const std::string_view mark : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (file.starts_with(mark)) return decode_tiff;
  }
  return file.starts_with("BM") ? decode_bmp : nullptr;
}

}  // namespace

bool is_image(std::string_view file) { return decoder_for(file) != nullptr; }

Picture decode_image(std::string_view file, const DecodeRequest& request, Canvas& canvas) {
  if (file.empty()) reject("the file is empty");
  const Decode decode = decoder_for(file);
  if (decode == nullptr) reject("it is not a JPEG, PNG, WebP, TIFF or BMP file");
  if (decode == decode_webp) require_libwebp();
  if (decode == decode_tiff) require_libtiff();
  return decode(file, request, canvas);
}

void inks_to_colours(const Picture& picture) {
  picture.for_each_pixel([](uint8_t* pixel) {
    for (int channel = 0; channel < 3; ++channel) pixel[channel] = (pixel[channel] * pixel[3] + 127) / 255;
  });
}

}  // namespace keelrt::tools::images
