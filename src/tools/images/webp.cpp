// Alpha is dropped. Of an animation the first frame is read, on a black canvas.
#include <webp/decode.h>
#include <webp/demux.h>

#include <cstring>

#include "tools/images/decoders.h"

namespace keelrt::tools::images {
namespace {

Orientation orientation_of(const WebPDemuxer* container) {
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(container, "EXIF", 1, &exif) == 0) return {};
  const Orientation found(std::string_view(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size));
  WebPDemuxReleaseChunkIterator(&exif);
  return found;
}

void decode_frame(const WebPData& frame, const Picture& place) {
  WebPDecoderConfig config{};
  keel::ensure(WebPInitDecoderConfig(&config) != 0, "libwebp is not of the version that was compiled against");
  config.output.colorspace = MODE_RGBA;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {
      .rgba = place.first,
      .stride = static_cast<int>(place.row_bytes),
      .size = static_cast<size_t>((place.size.height - 1) * place.row_bytes + place.size.width * kPixelBytes)};
  const VP8StatusCode status = WebPDecode(frame.bytes, frame.size, &config);
  if (status == VP8_STATUS_NOT_ENOUGH_DATA) reject("the WebP is truncated");
  // The library reports some damage as a lack of memory, so that must not stop the job.
  if (status != VP8_STATUS_OK) reject("the WebP cannot be decoded: its pixels are damaged, or do not fit in memory");
}

}  // namespace

Picture decode_webp(std::string_view file, const DecodeRequest& request, Canvas& canvas) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> container(WebPDemuxPartial(&data, &state),
                                                                           WebPDemuxDelete);
  if (state != WEBP_DEMUX_PARSE_ERROR && state != WEBP_DEMUX_DONE) reject("the WebP is truncated");
  WebPIterator frame{};
  if (!container || WebPDemuxGetFrame(container.get(), 1, &frame) == 0)
    reject("the WebP cannot be decoded: its chunks are damaged");
  const std::unique_ptr<WebPIterator, decltype(&WebPDemuxReleaseIterator)> held(&frame, WebPDemuxReleaseIterator);

  const Size size{WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT),
                  WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH)};
  request.admit(size);
  const Picture picture = canvas.make(size);
  // The library has checked that the frame lies on the canvas.
  const Region place{frame.y_offset, frame.x_offset, {frame.height, frame.width}};
  if (place.size != size) std::memset(picture.first, 0, size.height * picture.row_bytes);
  decode_frame(frame.fragment, picture.part(place));
  return picture.part(request.choose(size, orientation_of(container.get())));
}

}  // namespace keelrt::tools::images
