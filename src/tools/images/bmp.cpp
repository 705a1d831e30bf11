// Windows and OS/2 bitmaps of 1 to 32 bits, plain, with bit fields, or with run lengths. Alpha is dropped.
// The format is a header and rows, and no library for it alone is packaged for all of KeelRT's platforms.
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "tools/images/decoders.h"

namespace keelrt::tools::images {
namespace {

enum class Packing : uint32_t { Plain = 0, Runs8 = 1, Runs4 = 2, Fields = 3, FieldsWithAlpha = 6 };

using Colour = std::array<uint8_t, kPixelBytes>;

std::string_view bmp_bytes(std::string_view file, uint64_t offset, uint64_t count) {
  if (offset > file.size() || count > file.size() - offset) reject("the BMP is truncated");
  return file.substr(offset, count);
}

uint32_t bmp_number(std::string_view file, uint64_t offset, uint64_t width) {
  uint32_t number = 0;
  std::memcpy(&number, bmp_bytes(file, offset, width).data(), width);  // Every platform is little-endian.
  return number;
}

class Bitmap {
 public:
  explicit Bitmap(std::string_view file) : file_(file) {
    const uint32_t header = bmp_number(file, kFileHeader, 4);
    const bool is_os2 = header == kOs2Header;
    if (!is_os2 && (header < kWindowsHeader || header > kLongestHeader))
      reject("the BMP cannot be decoded: a header of {} bytes is of no known version", header);
    const int64_t height = is_os2 ? int64_t{bmp_number(file, 20, 2)} : static_cast<int32_t>(bmp_number(file, 22, 4));
    size = {std::abs(height), static_cast<int32_t>(bmp_number(file, 18, is_os2 ? 2 : 4))};
    if (size.height == 0 || size.width <= 0) reject("the BMP cannot be decoded: its size is out of range");
    is_bottom_up_ = height > 0;
    bits_ = static_cast<int>(bmp_number(file, is_os2 ? 24 : 28, 2));
    packing_ = is_os2 ? Packing::Plain : static_cast<Packing>(bmp_number(file, 30, 4));
    check_packing();

    uint64_t end_of_tables = kFileHeader + header;
    if (bits_ <= 8) {
      const uint32_t used = is_os2 ? 0 : bmp_number(file, 46, 4);
      end_of_tables = read_palette(end_of_tables, used == 0 ? 1U << bits_ : std::min(used, 256U), is_os2 ? 3 : 4);
    } else if (packing_ != Packing::Plain) {
      for (uint64_t channel = 0; channel < 3; ++channel)
        masks_[channel] = bmp_number(file, kFileHeader + kWindowsHeader + 4 * channel, 4);
    } else if (bits_ == 16) {
      masks_ = {0x7c00, 0x3e0, 0x1f};
    }
    // Some writers leave the offset out, or forget the palette in it.
    start_ = bmp_number(file, 10, 4);
    if (start_ <= kFileHeader + header) start_ = end_of_tables;
  }

  void read(const Picture& picture) const {
    // The rows are read in the order in which they are stored.
    const Picture stored = is_bottom_up_ ? Picture{picture.row(size.height - 1), -picture.row_bytes, size} : picture;
    if (packing_ == Packing::Runs8 || packing_ == Packing::Runs4) return read_runs(stored);
    const int64_t stride = (size.width * bits_ + 31) / 32 * 4;
    for (int64_t y = 0; y < size.height; ++y)
      read_row(bmp_bytes(file_, start_ + y * stride, (size.width * bits_ + 7) / 8), stored.row(y));
  }

  Size size;

 private:
  static constexpr uint32_t kFileHeader = 14;
  static constexpr uint32_t kOs2Header = 12;
  static constexpr uint32_t kWindowsHeader = 40;
  static constexpr uint32_t kLongestHeader = 124;

  void check_packing() const {
    const bool has_fields = packing_ == Packing::Fields || packing_ == Packing::FieldsWithAlpha;
    const bool is_depth = bits_ == 24 || (bits_ <= 32 && std::has_single_bit(static_cast<unsigned>(bits_)));
    if (is_depth && (packing_ == Packing::Plain || (has_fields && bits_ >= 16) ||
                     (packing_ == Packing::Runs8 && bits_ == 8) || (packing_ == Packing::Runs4 && bits_ == 4))) {
      return;
    }
    reject("the BMP cannot be decoded: compression {} with {} bits a pixel is not supported",
           static_cast<uint32_t>(packing_), bits_);
  }

  // Gives where it ends.
  uint64_t read_palette(uint64_t offset, uint32_t count, uint64_t entry_bytes) {
    for (uint32_t index = 0; index < count; ++index, offset += entry_bytes) {
      const uint32_t entry = bmp_number(file_, offset, 3);
      palette_[index] = {static_cast<uint8_t>(entry >> 16), static_cast<uint8_t>(entry >> 8),
                         static_cast<uint8_t>(entry)};
    }
    return offset;
  }

  // The leftmost pixel of a byte is in its highest bits.
  void paint(uint8_t* pixel, std::string_view indices, int64_t place) const {
    const int64_t bit = place * bits_;
    const unsigned index = static_cast<uint8_t>(indices[bit / 8]) >> (8 - bits_ - bit % 8) & ((1U << bits_) - 1);
    std::memcpy(pixel, palette_[index].data(), kPixelBytes);
  }

  void read_row(std::string_view row, uint8_t* pixel) const {
    const int bytes = bits_ / 8;
    for (int64_t x = 0; x < size.width; ++x, pixel += kPixelBytes) {
      if (bits_ <= 8) {
        paint(pixel, row, x);
      } else if (bytes >= 3 && masks_ == kWholeBytes) {
        std::reverse_copy(&row[x * bytes], &row[x * bytes] + 3, pixel);
      } else {
        const uint64_t value = bmp_number(row, x * bytes, bytes);
        for (int channel = 0; channel < 3; ++channel)
          pixel[channel] = masks_[channel] == 0 ? 0 : (value & masks_[channel]) * 255 / masks_[channel];
      }
    }
  }

  // Pixels that the runs skip have the palette's first colour, and those beyond the picture are dropped.
  void read_runs(const Picture& stored) const {
    enum Escape : uint8_t { EndOfRow, EndOfPicture, Skip };
    stored.for_each_pixel([&](uint8_t* pixel) { std::memcpy(pixel, palette_[0].data(), kPixelBytes); });
    uint64_t offset = start_;
    const auto take = [&](uint64_t count) { return bmp_bytes(file_, std::exchange(offset, offset + count), count); };
    const auto take_number = [&] { return static_cast<uint8_t>(take(1)[0]); };
    int64_t x = 0;
    int64_t y = 0;
    const auto paint_run = [&](int64_t count, std::string_view indices, int64_t period) {
      for (int64_t place = 0; place < count && x + place < size.width; ++place)
        paint(stored.row(y) + (x + place) * kPixelBytes, indices, place % period);
      x += count;
    };
    while (y < size.height && (y < size.height - 1 || x < size.width)) {
      if (const int64_t repeats = take_number(); repeats > 0) {
        paint_run(repeats, take(1), 8 / bits_);
      } else if (const int64_t code = take_number(); code == EndOfRow) {
        x = 0;
        ++y;
      } else if (code == EndOfPicture) {
        return;
      } else if (code == Skip) {
        x += take_number();
        y += take_number();
      } else {
        paint_run(code, take((code * bits_ + 15) / 16 * 2), code);
      }
    }
  }

  static constexpr std::array<uint32_t, 3> kWholeBytes{0xff0000, 0xff00, 0xff};

  std::string_view file_;
  bool is_bottom_up_ = true;
  int bits_ = 0;
  Packing packing_ = Packing::Plain;
  std::array<uint32_t, 3> masks_ = kWholeBytes;  // of red, green and blue
  std::array<Colour, 256> palette_{};
  uint64_t start_ = 0;  // of the pixels
};

}  // namespace

Picture decode_bmp(std::string_view file, const DecodeRequest& request, Canvas& canvas) {
  const Bitmap bitmap(file);
  request.admit(bitmap.size);
  const Picture picture = canvas.make(bitmap.size);
  bitmap.read(picture);
  return picture.part(request.choose(bitmap.size, {}));
}

}  // namespace keelrt::tools::images
