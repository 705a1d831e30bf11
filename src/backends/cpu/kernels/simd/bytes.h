// Vectors of bytes, and the gathering of a convolution's windows into rows.
#pragma once

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/integer_table.h"
#include "backends/cpu/kernels/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

constexpr hn::Repartition<uint8_t, Floats> kBytes;
constexpr hn::Repartition<int16_t, Floats> kShorts;
constexpr int64_t kVectorBytes = 4 * kLanes;

// A byte for each lane, widened.
template <class Byte>
HWY_INLINE Integers widen(const Byte* from, Whole /*access*/) {
  return hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<Byte, Floats>(), from));
}

template <class Byte>
HWY_INLINE Integers widen(const Byte* from, Partial access) {
  return hn::PromoteTo(kIntegers, hn::LoadN(hn::Rebind<Byte, Floats>(), from, access.count));
}

// The low byte of each lane.
template <class Access>
HWY_INLINE void narrow(Integers value, uint8_t* to, Access access) {
  constexpr hn::Rebind<uint8_t, Floats> kTag;
#if HWY_TARGET <= HWY_AVX3
  const hn::Vec<decltype(kTag)> bytes{_mm512_maskz_cvtepi32_epi8(0xffff, value.raw)};  // Highway takes two shuffles
#else
  const auto bytes = hn::TruncateTo(kTag, hn::BitCast(hn::RebindToUnsigned<Floats>(), value));
#endif
  if constexpr (std::is_same_v<Access, Whole>) {
    hn::StoreU(bytes, kTag, to);
  } else {
    hn::StoreN(bytes, kTag, to, access.count);
  }
}

inline HWY_FLATTEN void widen_pixels(const ByteImages& images, const WidenedPixels& shared) {
  const WidenedPixels pixels = shared;  // a copy, which no store can alias
  const auto widen_all = [&]<class Byte>(const Byte* from, int64_t channels, int64_t pixel_stride) {
    const Vector padding = splat(static_cast<Byte>(images.padding));
    from += pixels.first * pixel_stride;
    float* const end = pixels.data + (pixels.count * pixels.stride);
    for (float* to = pixels.data; to < end; to += pixels.stride, from += pixel_stride) {
      for_each_vector(channels, [&](int64_t i, auto access) {
        store(hn::ConvertTo(kFloats, widen(from + i, access)) - padding, to + i);
      });
      for (int64_t i = pixels.stride - kLanes; i >= channels; i -= kLanes) store(splat(0), to + i);
    }
  };
  if (images.is_signed) {
    widen_all(reinterpret_cast<const int8_t*>(images.data), images.channels, images.pixel_stride);
  } else {
    widen_all(images.data, images.channels, images.pixel_stride);
  }
}

// Walks over output pixels, and says where each one's window begins; that may lie outside the image.
class PixelWalk {
 public:
  HWY_INLINE PixelWalk(const std::array<Window, 2>& window, int64_t pixel)
      : down_(window[0]),
        across_(window[1]),
        x_(pixel % across_.output),
        y_(pixel / across_.output % down_.output),
        image_(pixel / across_.output / down_.output) {}

  [[nodiscard]] HWY_INLINE int64_t top() const { return (y_ * down_.stride) - down_.pad; }
  [[nodiscard]] HWY_INLINE int64_t left() const { return (x_ * across_.stride) - across_.pad; }
  [[nodiscard]] HWY_INLINE bool has_row(int64_t y) const { return y >= 0 && y < down_.input; }
  [[nodiscard]] HWY_INLINE bool has_columns(int64_t x, int64_t count) const {
    return x >= 0 && x + count <= across_.input;
  }
  [[nodiscard]] HWY_INLINE int64_t pixel_at(int64_t y, int64_t x) const {
    return (((image_ * down_.input) + y) * across_.input) + x;
  }

  HWY_INLINE void advance() {
    if (++x_ < across_.output) return;
    x_ = 0;
    if (++y_ < down_.output) return;
    y_ = 0;
    ++image_;
  }

 private:
  Window down_, across_;
  int64_t x_, y_, image_;
};

// These two go up to a vector past the end.
HWY_INLINE void fill_bytes(uint8_t value, int64_t count, uint8_t* to) {
  for (int64_t i = 0; i < count; i += kVectorBytes) hn::StoreU(hn::Set(kBytes, value), kBytes, to + i);
}

HWY_INLINE void copy_vectors(const uint8_t* from, uint8_t flip, int64_t count, uint8_t* to) {
  for (int64_t i = 0; i < count; i += kVectorBytes)
    hn::StoreU(hn::LoadU(kBytes, from + i) ^ hn::Set(kBytes, flip), kBytes, to + i);
}

// Of a row that is followed by a vector of zeros.
HWY_INLINE int32_t total_of(const uint8_t* row, int64_t count) {
  constexpr hn::Repartition<uint64_t, Floats> kTag;
  auto totals = hn::Zero(kTag);
  for (int64_t i = 0; i < count; i += kVectorBytes) totals += hn::SumsOf8(hn::LoadU(kBytes, row + i));
  return static_cast<int32_t>(hn::ReduceSum(kTag, totals));
}

// Where the second half of a split row begins.
HWY_INLINE int64_t odd_half(int64_t depth) { return (depth + 63) / 64 * 64; }

// Calls `body(position, vector)` over a row of bytes. Lanes past its end are 0.
template <class Body>
HWY_INLINE void for_each_byte_vector(const uint8_t* row, int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kVectorBytes <= count; i += kVectorBytes) body(i, hn::LoadU(kBytes, row + i));
  if (i < count) body(i, hn::LoadN(kBytes, row + i, count - i));
}

// Writes a row's even bytes and then its odd bytes, each widened to 16 bits.
HWY_INLINE void split_row(const uint8_t* row, int64_t depth, uint8_t* to) {
  constexpr hn::Repartition<uint16_t, Floats> kTag;
  for_each_byte_vector(row, depth, [&](int64_t i, auto bytes) {
    const auto pairs = hn::BitCast(kTag, bytes);
    hn::StoreU(hn::BitCast(kBytes, pairs & hn::Set(kTag, 0xff)), kBytes, to + i);
    hn::StoreU(hn::BitCast(kBytes, hn::ShiftRight<8>(pairs)), kBytes, to + odd_half(depth) + i);
  });
}

// Any window, a tap at a time. Returns the end of its row.
HWY_INLINE uint8_t* gather_taps(const ByteImages& images, const PixelWalk& walk, uint8_t* to) {
  const auto& [down, across] = images.window;
  const uint8_t flip = images.is_signed ? 0x80 : 0;
  const int64_t count = images.channels;
  for (int64_t tap_y = 0, y = walk.top(); tap_y < down.taps; ++tap_y, y += down.dilation) {
    for (int64_t tap_x = 0, x = walk.left(); tap_x < across.taps; ++tap_x, x += across.dilation, to += count) {
      if (!walk.has_row(y) || !walk.has_columns(x, 1)) {
        fill_bytes(images.padding ^ flip, count, to);
        continue;
      }
      const uint8_t* from = images.data + (walk.pixel_at(y, x) * images.pixel_stride);
      const int64_t whole = images.end - from >= count + kVectorBytes ? count : count / kVectorBytes * kVectorBytes;
      copy_vectors(from, flip, whole, to);
      for (int64_t i = whole; i < count; ++i) to[i] = from[i] ^ flip;
    }
  }
  return to;
}

inline HWY_FLATTEN void gather(const ByteImages& shared, const GatheredRows& shared_rows) {
  const ByteImages images = shared;  // copies, which no store can alias
  const GatheredRows rows = shared_rows;
  const auto& [down, across] = images.window;
  const uint8_t flip = images.is_signed ? 0x80 : 0;
  const bool taps_adjoin = across.dilation == 1 && images.channels == images.pixel_stride;
  const int64_t depth = down.taps * across.taps * images.channels;
  const int64_t run_bytes = across.taps * images.channels;
  const int64_t last_tap_y = (down.taps - 1) * down.dilation;
  const int64_t tap_row_step = down.dilation * across.input * images.pixel_stride;
  // From here on a window's last vector would reach past the tensor.
  const int64_t last_corner = (images.end - images.data) - ((down.taps - 1) * tap_row_step) - run_bytes - kVectorBytes;
  PixelWalk walk(images.window, rows.first_pixel);
  for (int64_t row = 0; row < rows.rows; ++row, walk.advance()) {
    uint8_t* const start = rows.data + (row * rows.stride);
    uint8_t* to = start;
    const int64_t corner = walk.pixel_at(walk.top(), walk.left()) * images.pixel_stride;
    if (taps_adjoin && walk.has_columns(walk.left(), across.taps) && walk.top() >= 0 &&
        walk.has_row(walk.top() + last_tap_y) && corner < last_corner) {
      const uint8_t* from = images.data + corner;
      for (int64_t tap_y = 0; tap_y < down.taps; ++tap_y, from += tap_row_step, to += run_bytes)
        copy_vectors(from, flip, run_bytes, to);
    } else {
      to = gather_taps(images, walk, to);
    }
    if (rows.totals != nullptr) {
      fill_bytes(0, 1, to);
      rows.totals[row] = static_cast<int32_t>(total_of(start, depth) - (flip * depth));
    }
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
