// The first page is read. Alpha is dropped, and 16-bit samples keep their high byte.
//
// libtiff's RGBA reader knows every layout and compression, but it multiplies colours by their alpha, rounds inks and
// 16-bit samples in its own way, and turns only half of the orientations. So it is made to hand the samples over as
// they are stored.
#include <tiffio.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "tools/images/decoders.h"

namespace keelrt::tools::images {
namespace {

// A strip or tile is decoded whole, and a file can declare one that is far larger than its picture.
constexpr int64_t kMostBlockBytesPerPixel = 16;
constexpr int64_t kLeastBlockPixels = int64_t{4} << 20;

class TiffFile {
 public:
  explicit TiffFile(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                   TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, this);
    tiff_ = TIFFClientOpenExt(
        "", "r", this, on_read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, on_seek,
        [](thandle_t) { return 0; }, [](thandle_t self) { return toff_t{of(self).bytes_.size()}; }, on_map,
        [](thandle_t, void*, toff_t) {}, options.get());
    if (tiff_ == nullptr) refuse();
  }
  ~TiffFile() { TIFFClose(tiff_); }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  [[nodiscard]] TIFF* raw() const { return tiff_; }

  template <class T>
  [[nodiscard]] T field(uint32_t tag, T otherwise = 0) const {
    TIFFGetField(tiff_, tag, &otherwise);
    return otherwise;
  }

  [[nodiscard]] bool is_premultiplied() const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    return TIFFGetField(tiff_, TIFFTAG_EXTRASAMPLES, &count, &kinds) != 0 && count > 0 &&
           kinds[0] == EXTRASAMPLE_ASSOCALPHA;
  }

  [[noreturn]] void refuse(const char* reason = nullptr) const {
    reject("the TIFF cannot be decoded: {}", trimmed(reason != nullptr ? reason : failure_.data(), " :"));
  }

  // From here on, lost data is a failure even where the library only warns of it and paints it grey.
  void begin_pixels() {
    failure_[0] = '\0';
    is_decoding_ = true;
  }
  [[nodiscard]] bool has_failed() const { return failure_[0] != '\0'; }

 private:
  static TiffFile& of(void* self) { return *static_cast<TiffFile*>(self); }

  static int on_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* pattern, va_list arguments) {
    if (!of(self).has_failed()) std::vsnprintf(of(self).failure_.data(), of(self).failure_.size(), pattern, arguments);
    return 1;
  }

  static int on_warning(TIFF* tiff, void* self, const char* module, const char* pattern, va_list arguments) {
    if (of(self).is_decoding_ && module != nullptr && module == std::string_view("JPEGLib"))
      on_error(tiff, self, module, pattern, arguments);
    return 1;
  }

  static tmsize_t on_read(thandle_t self, void* to, tmsize_t wanted) {
    TiffFile& file = of(self);
    if (file.position_ >= file.bytes_.size()) return 0;
    const size_t count = file.bytes_.copy(static_cast<char*>(to), wanted, file.position_);
    file.position_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t on_seek(thandle_t self, toff_t offset, int origin) {
    TiffFile& file = of(self);
    return file.position_ = offset + (origin == SEEK_CUR   ? file.position_
                                      : origin == SEEK_END ? file.bytes_.size()
                                                           : 0);
  }

  // The library does not write to a mapped file.
  static int on_map(thandle_t self, void** start, toff_t* size) {
    *start = const_cast<char*>(of(self).bytes_.data());
    *size = of(self).bytes_.size();
    return 1;
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::array<char, 256> failure_{};  // the first
  bool is_decoding_ = false;
  TIFF* tiff_ = nullptr;
};

// Declares the sample after the colours to be an alpha that they already hold, which the RGBA reader then only copies.
void pass_samples_through(const TiffFile& file, int colours) {
  const int extras = file.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1) - colours;
  if (extras <= 0) return;
  std::vector<uint16_t> kinds(extras, EXTRASAMPLE_UNSPECIFIED);
  kinds[0] = EXTRASAMPLE_ASSOCALPHA;
  TIFFSetField(file.raw(), TIFFTAG_EXTRASAMPLES, extras, kinds.data());
}

// With one colour and further samples, the library miscounts the part of a tile's rows that lies beyond the picture.
// So it is given one row at a time.
struct TiffReader : TIFFRGBAImage {
  void mend_tiles() {
    const bool has_one_colour = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE ||
                                photometric == PHOTOMETRIC_PALETTE;
    if (!has_one_colour || samplesperpixel == 1 || isContig == 0 || TIFFIsTiled(tif) == 0) return;
    put_row = std::exchange(put.contig, put_by_rows);
  }

  static void put_by_rows(TIFFRGBAImage* image, uint32_t* to, uint32_t x, uint32_t y, uint32_t columns, uint32_t rows,
                          int32_t /*from_skew*/, int32_t to_skew, unsigned char* from) {
    const tmsize_t row_bytes = TIFFTileRowSize(image->tif);
    for (int64_t row = 0; row < rows; ++row) {
      static_cast<TiffReader*>(image)->put_row(image, to + (row * (int64_t{columns} + to_skew)), x, y, columns, 1, 0, 0,
                                               from + (row * row_bytes));
    }
  }

  tileContigRoutine put_row = nullptr;
};

void read_samples(TiffFile& file, const Picture& picture) {
  TiffReader image{};
  std::array<char, 1024> reason{};
  if (TIFFRGBAImageBegin(&image, file.raw(), 1, reason.data()) == 0) file.refuse(reason.data());
  const std::unique_ptr<TIFFRGBAImage, decltype(&TIFFRGBAImageEnd)> held(&image, TIFFRGBAImageEnd);
  image.orientation = image.req_orientation = ORIENTATION_TOPLEFT;
  for (int sample = 0; image.Bitdepth16To8 != nullptr && sample <= UINT16_MAX; ++sample)
    image.Bitdepth16To8[sample] = sample >> 8;
  image.mend_tiles();
  file.begin_pixels();
  if (TIFFRGBAImageGet(&image, reinterpret_cast<uint32_t*>(picture.first), image.width, image.height) == 0 ||
      file.has_failed()) {
    file.refuse();
  }
}

void divide_by_alpha(uint8_t* pixel) {
  for (int channel = 0; channel < 3; ++channel)
    pixel[channel] = pixel[3] == 0 ? 0 : std::min(pixel[channel] * 255 / pixel[3], 255);
}

}  // namespace

Picture decode_tiff(std::string_view bytes, const DecodeRequest& request, Canvas& canvas) {
  TiffFile file(bytes);
  const Size size{file.field<uint32_t>(TIFFTAG_IMAGELENGTH), file.field<uint32_t>(TIFFTAG_IMAGEWIDTH)};
  if (std::min(size.height, size.width) == 0 || std::max(size.height, size.width) > INT32_MAX)
    file.refuse("its size is out of range");
  request.admit(size);
  const uint64_t block = TIFFIsTiled(file.raw()) != 0 ? TIFFTileSize64(file.raw()) : TIFFStripSize64(file.raw());
  if (block / kMostBlockBytesPerPixel > static_cast<uint64_t>(std::max(size.height * size.width, kLeastBlockPixels)))
    file.refuse("its strips or tiles are far larger than its picture");
  const auto kind = file.field<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
  if (kind != SAMPLEFORMAT_UINT && kind != SAMPLEFORMAT_VOID)
    file.refuse("its samples are signed or floating-point numbers, which have no fixed range");

  const auto model = file.field<uint16_t>(TIFFTAG_PHOTOMETRIC, UINT16_MAX);
  const bool has_inks = model == PHOTOMETRIC_SEPARATED && file.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL) >= 4 &&
                        file.field<uint16_t>(TIFFTAG_INKSET, INKSET_CMYK) == INKSET_CMYK;
  const bool is_premultiplied = file.is_premultiplied();
  if (has_inks) TIFFSetField(file.raw(), TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB);
  if (has_inks || model == PHOTOMETRIC_RGB) pass_samples_through(file, 3);
  if (model == PHOTOMETRIC_MINISBLACK || model == PHOTOMETRIC_MINISWHITE) pass_samples_through(file, 1);
  const Picture whole = canvas.make(size);
  read_samples(file, whole);

  const Picture picture = whole.part(request.choose(size, Orientation(file.field<uint16_t>(TIFFTAG_ORIENTATION))));
  if (has_inks) {
    picture.for_each_pixel([](uint8_t* pixel) {
      for (int ink = 0; ink < kPixelBytes; ++ink) pixel[ink] = 255 - pixel[ink];
    });
    inks_to_colours(picture);
  } else if (is_premultiplied) {
    picture.for_each_pixel(divide_by_alpha);
  }
  return picture;
}

}  // namespace keelrt::tools::images
