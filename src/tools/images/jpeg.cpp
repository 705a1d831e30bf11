// Every coefficient is read, so damage anywhere is met, but only the wanted region is transformed and coloured.
#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off: jerror.h needs jpeglib.h
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "tools/images/decoders.h"

namespace keelrt::tools::images {
namespace {

// Real progressive files have about ten. Each costs a pass over the picture, however few bytes it has.
constexpr int kMostScans = 200;
// Colour is interpolated from neighbours, so the pixels at the edge of a crop differ from the whole picture's.
constexpr int64_t kMargin = 4;

class Decoder {
 public:
  Decoder() {
    state.err = jpeg_std_error(&errors_);
    state.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
    call([&] { jpeg_create_decompress(&state); });
    state.progress = &progress_;
  }
  ~Decoder() { jpeg_destroy_decompress(&state); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // The library leaves by longjmp after an error, so `work` must hold nothing that has a destructor.
  void call(keel::FunctionRef<void()> work) {
    if (setjmp(escape_) != 0) {
      if (errors_.msg_code == JERR_OUT_OF_MEMORY) keel::fail(keel::ErrorCode::OutOfMemory, "{}", failure_);
      reject("{}", has_ended_ ? "the JPEG is truncated" : failure_);
    }
    work();
  }

  jpeg_decompress_struct state{};

 private:
  static Decoder& of(j_common_ptr common) { return *static_cast<Decoder*>(common->client_data); }

  [[noreturn]] static void on_error(j_common_ptr common) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    common->err->format_message(common, message.data());
    of(common).failure_ = formatted("the JPEG cannot be decoded: {}", message.data());
    std::longjmp(of(common).escape_, 1);
  }

  // The library only warns of lost data, and paints it grey.
  static void on_message(j_common_ptr common, int /*level*/) {
    Decoder& self = of(common);
    switch (common->err->msg_code) {
      case JWRN_JPEG_EOF:
        // If only the last marker is missing, the picture is whole; but further scans may have been cut off.
        self.has_ended_ = true;
        if (self.state.progressive_mode != 0 || self.state.comps_in_scan < self.state.num_components) on_error(common);
        break;
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC: on_error(common);
      default: break;
    }
  }

  static void on_progress(j_common_ptr common) {
    if (of(common).state.input_scan_number <= kMostScans) return;
    of(common).failure_ = formatted("the JPEG has more than {} scans", kMostScans);
    std::longjmp(of(common).escape_, 1);
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::string failure_;
  bool has_ended_ = false;
};

Orientation orientation_of(const jpeg_decompress_struct& state) {
  for (const jpeg_marker_struct* marker = state.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kExifMark)) return Orientation(data);
  }
  return {};
}

void read_rows(jpeg_decompress_struct& state, const Picture& picture) {
  constexpr int64_t kRowsAtOnce = 16;
  std::array<JSAMPROW, kRowsAtOnce> rows{};
  for (int64_t y = 0; y < picture.size.height;) {
    const int64_t count = std::min(kRowsAtOnce, picture.size.height - y);
    for (int64_t i = 0; i < count; ++i) rows[i] = picture.row(y + i);
    y += jpeg_read_scanlines(&state, rows.data(), count);
  }
}

}  // namespace

Picture decode_jpeg(std::string_view file, const DecodeRequest& request, Canvas& canvas) {
  Decoder decoder;
  jpeg_decompress_struct& state = decoder.state;
  decoder.call([&] {
    jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&state, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&state, TRUE);
  });
  const Size size{state.image_height, state.image_width};
  request.admit(size);
  const Region wanted = request.choose(size, orientation_of(state));
  const bool has_inks = state.jpeg_color_space == JCS_CMYK || state.jpeg_color_space == JCS_YCCK;
  state.out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBX;

  JDIMENSION left = std::max<int64_t>(wanted.left - kMargin, 0);
  JDIMENSION width = std::min(wanted.left + wanted.size.width + kMargin, size.width) - left;
  decoder.call([&] {
    jpeg_start_decompress(&state);
    jpeg_crop_scanline(&state, &left, &width);
  });
  const Picture strip = canvas.make({wanted.size.height + 1, width});
  decoder.call([&] {
    jpeg_skip_scanlines(&state, wanted.top);
    read_rows(state, strip.part({0, 0, {wanted.size.height, width}}));
    if (state.output_scanline == state.output_height) return;
    // A skip to the very end would read nothing, so the last row goes to a spare one.
    jpeg_skip_scanlines(&state, state.output_height - state.output_scanline - 1);
    read_rows(state, strip.part({wanted.size.height, 0, {1, width}}));
  });
  const Picture picture = strip.part({0, wanted.left - left, wanted.size});
  if (has_inks) inks_to_colours(picture);  // They are stored inverted, as Adobe's programs write them.
  return picture;
}

}  // namespace keelrt::tools::images
