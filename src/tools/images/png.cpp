// Alpha is dropped, 16-bit samples keep their high byte, and gamma is ignored.
#include <png.h>

#include <csetjmp>
#include <cstring>

#include "tools/images/decoders.h"

namespace keelrt::tools::images {
namespace {

class Reader {
 public:
  explicit Reader(std::string_view file)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {})),
        info(png_create_info_struct(png)),
        rest_(file) {
    if (info == nullptr) {
      png_destroy_read_struct(&png, nullptr, nullptr);
      throw std::bad_alloc();
    }
    png_set_read_fn(png, this, on_read);
  }
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  // As for libjpeg: `work` must hold nothing that has a destructor.
  void call(keel::FunctionRef<void()> work) {
    if (setjmp(png_jmpbuf(png)) != 0) reject("the PNG cannot be decoded: {}", failure_);
    work();
  }

  png_structp png;
  png_infop info;

 private:
  static void on_error(png_structp png, const char* message) {
    static_cast<Reader*>(png_get_error_ptr(png))->failure_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep to, size_t bytes) {
    std::string_view& rest = static_cast<Reader*>(png_get_io_ptr(png))->rest_;
    if (bytes > rest.size()) png_error(png, "it is truncated");
    std::memcpy(to, rest.data(), bytes);
    rest.remove_prefix(bytes);
  }

  std::string_view rest_;
  std::string failure_;
};

Orientation orientation_of(const Reader& reader) {
  png_bytep exif = nullptr;
  png_uint_32 bytes = 0;
  if (png_get_eXIf_1(reader.png, reader.info, &bytes, &exif) == 0) return {};
  return Orientation(std::string_view(reinterpret_cast<const char*>(exif), bytes));
}

}  // namespace

Picture decode_png(std::string_view file, const DecodeRequest& request, Canvas& canvas) {
  Reader reader(file);
  png_structp png = reader.png;
  reader.call([&] {
    // Text and colour profiles are compressed too, and could inflate to any size.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, reinterpret_cast<png_const_bytep>("zTXt\0iTXt\0iCCP"), 3);
    png_read_info(png, reader.info);
  });
  const Size size{png_get_image_height(png, reader.info), png_get_image_width(png, reader.info)};
  request.admit(size);
  const Picture picture = canvas.make(size);
  reader.call([&] {
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_filler(png, 0, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, reader.info);
    if (std::cmp_not_equal(png_get_rowbytes(png, reader.info), picture.row_bytes))
      png_error(png, "its kind of pixel is unknown");
    for (int64_t row = 0; row < passes * size.height; ++row) png_read_row(png, picture.row(row % size.height), nullptr);
    png_read_end(png, reader.info);
  });
  return picture.part(request.choose(size, orientation_of(reader)));
}

}  // namespace keelrt::tools::images
