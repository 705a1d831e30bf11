// Compiled twice by Highway: for the baseline, and on x86 for AVX2. Everything works within blocks of 16 bytes.
#include "tools/images/resize.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tools/images/resize.cpp"
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128))
#include <hwy/foreach_target.h>  // before highway.h
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace keelrt::tools::images::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<uint8_t, 32> kBytes;
constexpr hn::Repartition<int16_t, decltype(kBytes)> kShorts;
constexpr hn::Repartition<int32_t, decltype(kBytes)> kSums;
constexpr hn::Full128<uint8_t> kBlock;
using Bytes = hn::Vec<decltype(kBytes)>;
using Shorts = hn::Vec<decltype(kShorts)>;
using Sums = hn::Vec<decltype(kSums)>;
constexpr int64_t kVectorBytes = hn::MaxLanes(kBytes);
constexpr int64_t kBlockShorts = 8;

#if HWY_TARGET == HWY_AVX2
HWY_INLINE Bytes load_blocks(const uint8_t* row, const int32_t* starts) {
  return hn::Combine(kBytes, hn::LoadU(kBlock, row + starts[kBlockPixels] * kPixelBytes),
                     hn::LoadU(kBlock, row + starts[0] * kPixelBytes));
}

HWY_INLINE void store_blocks(Bytes bytes, uint8_t* to, int64_t stride) {
  hn::StoreU(hn::LowerHalf(bytes), kBlock, to);
  hn::StoreU(hn::UpperHalf(kBlock, bytes), kBlock, to + stride);
}
#else
HWY_INLINE Bytes load_blocks(const uint8_t* row, const int32_t* starts) {
  return hn::LoadU(kBlock, row + starts[0] * kPixelBytes);
}

HWY_INLINE void store_blocks(Bytes bytes, uint8_t* to, int64_t /*stride*/) { hn::StoreU(bytes, kBlock, to); }
#endif

// In each half of a block, the channels of two pixels alternate.
HWY_INLINE void add_pairs(Bytes pairs, Shorts low_weights, Shorts high_weights, Sums& low, Sums& high) {
  const Bytes zero = hn::Zero(kBytes);
  low =
      hn::Add(low, hn::WidenMulPairwiseAdd(kSums, hn::BitCast(kShorts, hn::InterleaveLower(pairs, zero)), low_weights));
  high = hn::Add(high, hn::WidenMulPairwiseAdd(kSums, hn::BitCast(kShorts, hn::InterleaveUpper(kBytes, pairs, zero)),
                                               high_weights));
}

// On these targets the reordering keeps to blocks, so each block of the result has those of all four, in order.
HWY_INLINE Bytes to_bytes(const Sums (&sums)[4], int shift) {
  const Shorts low =
      hn::ReorderDemote2To(kShorts, hn::ShiftRightSame(sums[0], shift), hn::ShiftRightSame(sums[1], shift));
  const Shorts high =
      hn::ReorderDemote2To(kShorts, hn::ShiftRightSame(sums[2], shift), hn::ShiftRightSame(sums[3], shift));
  return hn::ReorderDemote2To(kBytes, low, high);
}

// The result has only the wanted channels.
void resize_across(const Resizer& resizer, const Picture source, const Picture result) {
  constexpr int64_t kGroup = SpreadTaps::kGroup;
  const int32_t* starts = resizer.across.starts.data();
  const int16_t* all_weights = resizer.across.weights.data();
  const int64_t count = resizer.across.count;
  const int64_t per_pixel = resizer.across.per_pixel;
  const int64_t channels = resizer.channels;
  const int shift = resizer.across.shift;
  const Sums half = hn::Set(kSums, 1 << (shift - 1));
  alignas(16) uint8_t places[16]{};
  for (int64_t byte = 0; byte < kBlockPixels * channels; ++byte)
    places[byte] = byte / channels * kPixelBytes + resizer.order[byte % channels];
  const Bytes wanted = hn::LoadDup128(kBytes, places);

  for (int64_t y = 0; y < source.size.height; ++y) {
    for (int64_t x = 0; x < count; x += kVectorBytes / kPixelBytes) {
      const int16_t* weights =
          all_weights + (x & -kGroup) * per_pixel * kBlockPixels + (x & kBlockPixels) / kBlockPixels * kBlockShorts;
      Sums sums[kBlockPixels] = {half, half, half, half};
      for (int64_t tap = 0; tap < per_pixel; tap += kBlockPixels) {
        HWY_UNROLL(4)
        for (int64_t i = 0; i < kBlockPixels; ++i, weights += 4 * kBlockShorts) {
          const Bytes pixels = load_blocks(source.row(y) + tap * kPixelBytes, starts + x + i);
          add_pairs(hn::InterleaveLower(pixels, hn::ShiftRightBytes<8>(kBytes, pixels)), hn::LoadU(kShorts, weights),
                    hn::LoadU(kShorts, weights + 2 * kBlockShorts), sums[i], sums[i]);
        }
      }
      store_blocks(hn::TableLookupBytes(to_bytes(sums, shift), wanted), result.row(y) + x * channels,
                   kBlockPixels * channels);
    }
  }
}

void resize_down(const Taps& taps, const Picture source, int64_t row_bytes, uint8_t* to) {
  const int64_t last_row = source.size.height - 1;
  const int64_t per_pixel = taps.per_pixel;
  const int shift = taps.shift;
  const Sums half = hn::Set(kSums, 1 << (shift - 1));
  const int16_t* weights = taps.weights.data();
  for (const int64_t start : taps.starts) {
    for (int64_t byte = 0; byte < row_bytes; byte += kVectorBytes) {
      Sums sums[4] = {half, half, half, half};
      for (int64_t tap = 0; tap < per_pixel; tap += 2) {
        int32_t pair = 0;
        std::memcpy(&pair, weights + tap, sizeof(pair));
        const Shorts both = hn::BitCast(kShorts, hn::Set(kSums, pair));
        const Bytes upper = hn::LoadU(kBytes, source.row(std::min(start + tap, last_row)) + byte);
        const Bytes lower = hn::LoadU(kBytes, source.row(std::min(start + tap + 1, last_row)) + byte);
        add_pairs(hn::InterleaveLower(upper, lower), both, both, sums[0], sums[1]);
        add_pairs(hn::InterleaveUpper(kBytes, upper, lower), both, both, sums[2], sums[3]);
      }
      if (byte + kVectorBytes <= row_bytes) {
        hn::StoreU(to_bytes(sums, shift), kBytes, to + byte);
      } else {
        // What follows the last row is another thread's image.
        hn::StoreN(to_bytes(sums, shift), kBytes, to + byte, row_bytes - byte);
      }
    }
    to += row_bytes;
    weights += per_pixel;
  }
}

}  // namespace

void resize(const Resizer& resizer, const Picture& source, const Picture& scratch, uint8_t* result) {
  resize_across(resizer, source, scratch);
  resize_down(resizer.down, scratch, resizer.across.count * resizer.channels, result);
}

}  // namespace keelrt::tools::images::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keelrt::tools::images {

void Resizer::operator()(const Picture& source, Canvas& scratch, uint8_t* result) const {
  // Its rows have room for whole vectors.
  const Picture between = scratch.make({source.size.height, std::ssize(across.starts)});
#if HWY_TARGETS & HWY_AVX2
  if (uses_avx2) return N_AVX2::resize(*this, source, between, result);
#endif
  HWY_STATIC_DISPATCH(resize)(*this, source, between, result);
}

}  // namespace keelrt::tools::images
#endif
