// Reads the rows of a KV cache that are coded, or that lie among the beams of a search.
#pragma once

#include "backends/cuda/kernels/attention/cache_step.cuh"
#include "backends/cuda/kernels/attention/split_tiles.cuh"

namespace keel::cuda::attention {

// Eight elements from `column` on, as they are stored. A plain one has 16 bits.
template <CacheCoding kCoding>
KEEL_DEVICE uint4 load_codes(const char* row, int column) {
  if constexpr (kCoding == CacheCoding::Plain) {
    return *reinterpret_cast<const uint4*>(row + 2 * column);
  } else if constexpr (kCoding == CacheCoding::Int4) {
    return {*reinterpret_cast<const uint32_t*>(row + column / 2), 0, 0, 0};
  } else {
    const uint2 bytes = *reinterpret_cast<const uint2*>(row + column);
    return {bytes.x, bytes.y, 0, 0};
  }
}

// An integer in the low bits of 2^23 is converted by one addition, which is several times as fast as the instruction.
template <CacheCoding kCoding>
KEEL_DEVICE void decode_eight(const uint4& codes, const float (&scales)[8], float (&to)[8]) {
  constexpr uint32_t kBase = 0x4b000000;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const uint32_t word = i < 4 ? codes.x : codes.y;
    if constexpr (kCoding == CacheCoding::Int4) {
      to[i] = (__uint_as_float((codes.x >> 4 * i & 0xf) | kBase) - (0x1p23F + 8)) * scales[i];
    } else if constexpr (kCoding == CacheCoding::Int8) {
      to[i] = (__uint_as_float(__byte_perm(word ^ 0x80808080, kBase, 0x7440 + i % 4)) - (0x1p23F + 128)) * scales[i];
    } else {
      // As halves, which are 256 times too small. The code of NaN carries into the exponent's highest bit.
      const uint32_t pair = __byte_perm(word, 0, i % 4 < 2 ? 0x1404 : 0x3424);
      const uint32_t rest = pair & 0x7f007f00;
      const float2 both = unpack<F16>((pair & 0x80008000) | (rest | ((rest + 0x01000100) & 0x80008000)) >> 1);
      to[i] = (i % 2 == 0 ? both.x : both.y) * (256 * scales[i]);
    }
  }
}

// Calls `work` with the coding as a template's argument.
template <class Work>
KEEL_DEVICE void with_coding(CacheCoding coding, const Work& work) {
  switch (coding) {
    case CacheCoding::Plain: return work.template operator()<CacheCoding::Plain>();
    case CacheCoding::Int8: return work.template operator()<CacheCoding::Int8>();
    case CacheCoding::Int4: return work.template operator()<CacheCoding::Int4>();
    default: return work.template operator()<CacheCoding::Float8>();
  }
}

// One head of one sample's past. `which` is 0 for the keys and 1 for the values.
struct PastHead {
  const CacheStep* step;
  int sample, head;
  int first_beam;  // the first sample of the same input

  PastHead() = default;
  KEEL_DEVICE PastHead(const CacheStep& step, int sample, int head)
      : step(&step), sample(sample), head(head), first_beam(sample - divide(sample, step.beam_count).remainder) {}

  // With beams, it is in the first.
  KEEL_DEVICE const char* row(int which, int index) const {
    const Cache& cache = step->caches[which];
    return cache.past + int64_t{(first_beam * step->kv_heads + head) * step->capacity + index} * cache.row_bytes;
  }
  // How many rows lie between that and the one in the right beam.
  KEEL_DEVICE int rows_to_beam(int index) const {
    if (step->beams == nullptr) return 0;
    const int beam = step->beams[sample * step->beams_width + index];
    if (beam >= 0 && beam < step->beam_count.value) return beam * step->kv_heads * step->capacity;
    report(*step, step->bad_beam);
    return 0;
  }
  KEEL_DEVICE const float* scales(int which) const { return step->caches[which].scales + head * step->depth; }
};

template <class T>
KEEL_DEVICE void load_decoded(CacheCoding coding, const char* row, const float* scales, int column, float (&to)[8]) {
  with_coding(coding, [&]<CacheCoding kCoding>() {
    if constexpr (kCoding == CacheCoding::Plain) {
      load_eight(reinterpret_cast<const T*>(row) + column, to);
    } else {
      float factors[8];
      load_eight(scales + column, factors);
      decode_eight<kCoding>(load_codes<kCoding>(row, column), factors, to);
    }
  });
}

// In place of a KeyTile: rows of the past, or else the new ones, which are plain and lie in shared memory.
template <class T>
struct GatheredTile {
  PastHead past;
  // Those of the keys and then of the values, in shared memory: a load from global memory would wait behind those of
  // the next tile.
  const float* all_scales;
  const T* new_rows;  // likewise
  int first, count;
  int rows_to_beam;  // for the row whose index is this lane's

  KEEL_DEVICE int within(int index) const { return min(index, count - 1); }
  KEEL_DEVICE const float* scales(int which) const { return all_scales + which * past.step->depth; }
  KEEL_DEVICE CacheCoding coding(int which) const {
    return new_rows != nullptr ? CacheCoding::Plain : past.step->caches[which].coding;
  }

  // It precedes the use of a tile that is not empty.
  KEEL_DEVICE void find_beams() {
    rows_to_beam = new_rows != nullptr ? 0 : past.rows_to_beam(first + within(threadIdx.x % 32));
  }

  // The whole warp calls it.
  KEEL_DEVICE const char* row(int which, int index) const {
    const CacheStep& step = *past.step;
    const bool is_new = new_rows != nullptr;
    const char* start = is_new ? reinterpret_cast<const char*>(new_rows + which * step.limits.tokens * step.depth)
                               : past.row(which, first);
    const int stride = is_new ? step.depth * int{sizeof(T)} : step.caches[which].row_bytes;
    return start + int64_t{index + __shfl_sync(~0U, rows_to_beam, index)} * stride;
  }
  KEEL_DEVICE void load(int which, const char* row, int column, float (&to)[8]) const {
    load_decoded<T>(coding(which), row, scales(which), column, to);
  }
};

}  // namespace keel::cuda::attention
