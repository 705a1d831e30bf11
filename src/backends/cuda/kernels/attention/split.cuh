// Attention for few queries, which splits the keys over the GPU (flash decoding). A block takes up to 64 rows, the
// queries of the heads that share one key-value head, with a group of warps for each 8 of them. A group's warps in
// several blocks take turns at the keys, so the grid does not depend on the length in use. The groups of a block take
// the same keys at the same time, and so share one load through the L1 cache.
//
// With a cache it is the whole of ir/cached_attention.h. The old keys come from the past and the new ones from shared
// memory, so no block reads what another writes. The kernels that gather also take a past that is coded or has beams.
// Where there is no flash kernel, those without tensor cores take prompts too, and read all the keys from the present.
#pragma once

#include "backends/cuda/kernels/attention/cache_rows.cuh"
#include "backends/cuda/kernels/attention/prompt_step.cuh"
#include "backends/cuda/kernels/attention/split_merge.cuh"

namespace keel::cuda::attention {

// Starts to bring some bytes into the L2 cache. One lane calls it.
KEEL_DEVICE void prefetch_bytes([[maybe_unused]] const void* first, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#endif
}

// The rows are dense.
template <class T>
KEEL_DEVICE void prefetch(const KeyTile<T>& tile) {
  if (tile.count <= 0 || threadIdx.x % 32 != 0) return;
  prefetch_bytes(tile.keys, tile.count * tile.key_stride * int{sizeof(T)});
  prefetch_bytes(tile.values, tile.count * tile.value_stride * int{sizeof(T)});
}

// Rows that lie among beams are left to their loads.
template <class T>
KEEL_DEVICE void prefetch(const GatheredTile<T>& tile) {
  if (tile.count <= 0 || threadIdx.x % 32 != 0 || tile.past.step->beams != nullptr) return;
#pragma unroll
  for (int which = 0; which < 2; ++which)
    prefetch_bytes(tile.past.row(which, tile.first), tile.count * tile.past.step->caches[which].row_bytes);
}

// The numbers in memory from which a warp works out its first addresses.
struct Lengths {
  int first = 0;   // with a cache, its `last`
  int second = 0;  // and its count
  int64_t position = 0;

  // The loads bypass the L1 cache, so that those before the wait of launch_order.cuh leave nothing stale there.
  KEEL_DEVICE static Lengths read(const SplitParams& all, const VectorPlace& place) {
    Lengths now{.second = all.cache.step.limits.tokens};
    if (all.cache.step.last != nullptr) now.first = __ldcg(all.cache.step.last + place.batch);
    if (all.cache.step.query_lengths != nullptr) now.second = __ldcg(all.cache.step.query_lengths + place.batch);
    if (all.common.lengths != nullptr) now.first = __ldcg(all.common.lengths + 2 * place.batch);
    if (all.common.lengths != nullptr) now.second = __ldcg(all.common.lengths + 2 * place.batch + 1);
    if (const int64_t* position = place.position(all.cache.step)) now.position = __ldcg(position);
    return now;
  }

  KEEL_DEVICE bool operator==(const Lengths& other) const {
    return first == other.first && second == other.second && position == other.position;
  }
};

// The keys of a block.
struct TileKeys {
  CacheFilling filling;
  int own_first, own_end;  // what this lane's row sees
  int first, old_end;      // what any row sees of those in global memory
  int new_count;           // and of those after them

  TileKeys() = default;

  KEEL_DEVICE TileKeys(const SplitParams& all, const RowTile& tile, int first_row, const Lengths& lengths,
                       bool is_prompt) {
    const Params& params = all.common;
    const bool has_cache = all.cache.step.last != nullptr;
    if (has_cache) filling = all.cache.step.limits.filling(lengths.first, lengths.second);
    const SampleKeys sample = has_cache                   ? SampleKeys(params.keys, filling.before, filling.length)
                              : params.lengths != nullptr ? SampleKeys(params.keys, lengths.first, lengths.second)
                                                          : SampleKeys(params.keys, params.first_position);
    const KeySpan own = sample.seen_by(tile.row(params, first_row + lane_group()).query, params.window);
    own_first = static_cast<int>(own.first), own_end = static_cast<int>(own.end);
    first = __shfl_sync(~0U, own_first, 0);
    const int end = __shfl_sync(~0U, own_end, 31);
    old_end = has_cache && !is_prompt ? min(end, filling.before) : end;
    new_count = end - old_end;
  }
};

// Shared memory holds the inbox, and then the queries, the new keys and values and any scales, which the warps' records
// later replace.
template <class T, int kDepth, class Tile, class Products>
class SplitAttention {
 public:
  KEEL_DEVICE SplitAttention(const SplitParams& all, char* shared)
      : all_(all),
        part_(divide(blockIdx.x, all.parts).remainder),
        number_(divide(blockIdx.x, all.parts).quotient),
        tile_(all, number_),
        inbox_{shared},
        queries_(shared + all.inbox_bytes) {}

  KEEL_DEVICE void run() {
    if (is_cluster()) inbox_.open(tile_.rows * parts() * (kDepth + 2) * sizeof(float));
    if constexpr (kTakesPrompts) write_prompt();
    prepare();
    TileRows<kDepth> rows;
    attend(rows);
    __syncthreads();
    rows.store(records() + (first_row() * slices() + slice()) * kRecord, slices() * kRecord, own_rows());
    __syncthreads();
    merge();
    if (!keys_.filling.is_valid || is_prompt()) return;
    copy_past(step_, all_heads(), keys_.filling, (tile_.index * parts() + part_) * blockDim.x + threadIdx.x,
              all_.tiles.value * parts() * blockDim.x);
  }

 private:
  static constexpr int kRecord = record_floats(kDepth);
  static constexpr bool kGathers = std::is_same_v<Tile, GatheredTile<T>>;
  static constexpr bool kTakesPrompts = !kGathers && std::is_same_v<typename Products::Query, float>;
  // A deep tile and a vector do not fit the registers together.
  static constexpr bool kFetchesEarly = !is_deep(kDepth);

  KEEL_DEVICE static int warps() { return blockDim.x / 32; }
  // The warps of a group, this one's place among them, and the group's rows, of which there may be none.
  KEEL_DEVICE int slices() const { return warps() >> all_.group_bits; }
  KEEL_DEVICE int slice() const { return warp_ >> all_.group_bits; }
  KEEL_DEVICE int first_row() const { return (warp_ & ((1 << all_.group_bits) - 1)) * kTileRows; }
  KEEL_DEVICE int own_rows() const { return tile_.rows - first_row(); }
  KEEL_DEVICE bool is_prompt() const { return kTakesPrompts && all_.cache.jobs > 0; }
  KEEL_DEVICE int parts() const { return all_.parts.value; }
  KEEL_DEVICE bool is_cluster() const { return all_.inbox_bytes > 0; }
  KEEL_DEVICE int all_heads() const { return tile_.batch * all_.kv_heads.value + tile_.kv_head; }
  KEEL_DEVICE float* records() const { return reinterpret_cast<float*>(queries_); }
  KEEL_DEVICE T* new_rows() const { return reinterpret_cast<T*>(queries_ + all_.tile_rows * query_row_bytes(kDepth)); }
  KEEL_DEVICE float* scales() const {
    return reinterpret_cast<float*>(new_rows() + 2 * step_.limits.tokens * step_.depth);
  }
  // From one of a warp's tiles to its next. Neighbouring tiles go to different blocks, which spreads a short context.
  KEEL_DEVICE int leap() const { return slices() * parts() * kTileKeys; }
  // A group's last warp in the last part has the fewest old keys, and takes the new ones after them.
  KEEL_DEVICE bool has_new_rows() const { return part_ == parts() - 1 && keys_.filling.is_valid && !is_prompt(); }

  // The block's vectors are its rows' queries, then the new keys, then the new values.
  KEEL_DEVICE int vectors() const { return tile_.rows + (has_new_rows() ? 2 * step_.limits.tokens : 0); }

  KEEL_DEVICE VectorPlace place_of(int item) const {
    const int extra = item - tile_.rows;
    const auto [query, head] = tile_.row(params_, item);
    if (extra < 0 || extra >= 2 * step_.limits.tokens) return {Vector::Query, tile_.batch, query, head};
    if (extra < step_.limits.tokens) return {Vector::Key, tile_.batch, extra, tile_.kv_head};
    return {Vector::Value, tile_.batch, extra - step_.limits.tokens, tile_.kv_head};
  }

  KEEL_DEVICE void store(NewVector<T, kDepth>& vector, int item, const VectorPlace& place) const {
    if (place.which == Vector::Query)
      return vector.store(reinterpret_cast<typename Products::Query*>(queries_ + item * query_row_bytes(kDepth)),
                          kDepth);
    append(step_, vector, kGathers ? cache_of(step_, place.which).coding : CacheCoding::Plain,
           scales() + static_cast<int>(place.which) * step_.depth,
           tile_.index == 0 ? present_row(step_, place, keys_.filling) : nullptr);
    vector.store(new_rows() + (item - tile_.rows) * step_.depth, step_.depth);
  }

  // Empty, at the first of the old keys.
  KEEL_DEVICE Tile origin() const {
    if constexpr (kGathers) {
      return {{step_, tile_.batch, tile_.kv_head}, scales()};
    } else {
      return {head_of<T>(params_.k, tile_.batch, tile_.kv_head), head_of<T>(params_.v, tile_.batch, tile_.kv_head),
              static_cast<int>(params_.k.row_stride), static_cast<int>(params_.v.row_stride)};
    }
  }

  // Of the old keys; it may be empty.
  KEEL_DEVICE Tile moved(Tile tile, int by) const {
    if constexpr (!kGathers) {
      tile.keys += int64_t{by} * tile.key_stride;
      tile.values += int64_t{by} * tile.value_stride;
    }
    tile.first += by;
    tile.count = min(keys_.old_end - tile.first, kTileKeys);
    return tile;
  }

  // Takes the new keys in place of the first tile that is empty, if they are this warp's.
  KEEL_DEVICE void fall_back_on_new(Tile& tile) {
    if (tile.count > 0 || !owes_new_) return;
    owes_new_ = false;
    if constexpr (kGathers) {
      tile.new_rows = new_rows();
    } else {
      tile.keys = new_rows();
      tile.values = new_rows() + step_.limits.tokens * step_.depth;
    }
    tile.first = keys_.old_end;
    tile.count = keys_.new_count;
  }

  KEEL_DEVICE void fetch_keys(Tile& tile) {
    if constexpr (kGathers) tile.find_beams();
    products_.fetch_keys(tile, params_.depth);
  }

  KEEL_DEVICE void fetch_current() {
    if (kGathers && current_.count <= 0) return;
    fetch_keys(current_);
    products_.fetch_values(current_, params_.value_depth);
  }

  KEEL_DEVICE void share_scales() const {
    if (step_.caches[0].scales == nullptr && step_.caches[1].scales == nullptr) return;
    for (int i = 4 * threadIdx.x; i < 2 * step_.depth; i += 4 * blockDim.x) {
      const float* all = step_.caches[0].scales;
      if (i >= step_.depth) all = step_.caches[1].scales;
      if (all == nullptr) continue;
      const int column = i < step_.depth ? i : i - step_.depth;
      *reinterpret_cast<float4*>(scales() + i) =
          *reinterpret_cast<const float4*>(all + tile_.kv_head * step_.depth + column);
    }
    __syncthreads();
  }

  KEEL_DEVICE void write_prompt() const {
    if (!is_prompt()) return;
    const CacheWriters<T, kDepth> writers(all_.cache, queries_);
    begin_kernel();
    writers.write();
    writers.wait();
  }

  // Fills shared memory, and starts to load the first tile.
  //
  // A step's lengths are nearly always written long before, so all that follows from them is worked out while the
  // kernel ahead still runs. They are read again after the wait, and if they have changed so is all else. Any lengths
  // give addresses within bounds.
  KEEL_DEVICE void prepare() {
    const VectorPlace place = place_of(warp_);
    const Tile first = origin();
    NewVector<T, kDepth> vector;
#pragma unroll 1
    for (Lengths lengths = Lengths::read(all_, place);;) {
      keys_ = TileKeys(all_, tile_, first_row(), lengths, is_prompt());
      current_ = moved(first, keys_.first + (slice() * parts() + part_) * kTileKeys);
#pragma unroll 1
      for (int i = 0; i < all_.lookahead && first_row() == 0; ++i) prefetch(moved(current_, i * leap()));
      vector = {step_, place, step_.positions != nullptr ? lengths.position : keys_.filling.before + place.token};
      begin_kernel();
      vector.load(step_);
      const Lengths now = Lengths::read(all_, place);
      // A stale length would take the unused part of the beams for a fault.
      if (kFetchesEarly && (!kGathers || step_.beams == nullptr || now == lengths)) fetch_current();
      if (now == lengths) break;
      lengths = now;
    }

    if constexpr (kGathers) share_scales();
    if (warp_ < vectors()) {
      vector.compute(step_);
      store(vector, warp_, place);
    }
#pragma unroll 1
    for (int item = warp_ + warps(); item < vectors(); item += warps()) {
      vector = loaded_vector<T, kDepth>(step_, place_of(item), keys_.filling.before);
      vector.compute(step_);
      store(vector, item, place_of(item));
    }
    __syncthreads();
    if (step_.last != nullptr && !keys_.filling.is_valid) report(step_, step_.bad_length);
    owes_new_ = has_new_rows() && slice() == slices() - 1;
    if (kFetchesEarly && (current_.count > 0 || !owes_new_)) return;
    fall_back_on_new(current_);
    fetch_current();
  }

  KEEL_DEVICE void attend(TileRows<kDepth>& rows) {
#pragma unroll 1
    while (current_.count > 0) {
      const int first = keys_.own_first - current_.first;
      const int end = min(keys_.own_end - current_.first, current_.count);
      float bias[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) bias[i] = key_of(i) >= first && key_of(i) < end ? 0 : -INFINITY;
      if (params_.bias.data != nullptr) {
        const auto [query, head] = tile_.row(params_, first_row() + lane_group());
        const float* own =
            head_of<float>(params_.bias, tile_.batch, head) + query * params_.bias.row_stride + current_.first;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (bias[i] == 0) bias[i] = own[key_of(i)];
        }
      }
      float scores[4];
      products_.score(scores, queries_ + first_row() * query_row_bytes(kDepth), own_rows(), current_, params_.depth);
      // The registers of each product take the next tile as soon as they are free.
      Tile next = moved(current_, leap());
      fall_back_on_new(next);
      if (next.count > 0) {
        fetch_keys(next);
        if (all_.lookahead > 1 && first_row() == 0) prefetch(moved(next, leap()));
      }
      rows.weigh(scores, bias, params_);
      products_.add_values(rows.sums, scores, current_, params_.value_depth);
      if (next.count > 0) products_.fetch_values(next, params_.value_depth);
      current_ = next;
    }
  }

  // First the warps' records, and then in a cluster's first block those of all its blocks.
  KEEL_DEVICE void merge() const {
    const float* from = records();
#pragma unroll 1
    for (bool is_last = parts() == 1;; is_last = true, from = inbox_.records()) {
      const int count = from == records() ? slices() : parts();
#pragma unroll 1
      for (int row = warp_; row < tile_.rows; row += warps()) {
        const RowResult<T, kDepth> result(params_, tile_, row);
        Partial<kDepth> partial = is_last ? result.start() : Partial<kDepth>{};
        if (from != records()) inbox_.wait();
        partial.add(from + row * count * kRecord, count, params_.exponent);
        const int record = (row * parts() + part_) * kRecord;
        if (is_last) {
          result.store(partial);
        } else if (is_cluster()) {
          partial.write([&](int offset, float2 pair) { inbox_.send(record + offset, pair); });
        } else {
          float* to = all_.partials + int64_t{number_} * all_.tile_rows * parts() * kRecord + record;
          partial.write([&](int offset, float2 pair) { *reinterpret_cast<float2*>(to + offset) = pair; });
        }
      }
      if (is_last || !is_cluster() || part_ != 0) return;
    }
  }

  const SplitParams& all_;
  const Params& params_ = all_.common;
  const CacheStep& step_ = all_.cache.step;
  int warp_ = warp_index();
  int part_, number_;
  RowTile tile_;
  Inbox inbox_;
  char* queries_;
  TileKeys keys_;
  Tile current_;
  bool owes_new_ = false;
  Products products_;
};

}  // namespace keel::cuda::attention

#define KEEL_DEFINE_SPLIT_OF(name, blocks, Products, type, depth, Tile)                               \
  extern "C" __global__ void __launch_bounds__(32 * kMaxWarps, blocks)                                \
      name##_##type##_##depth(const SplitParams params) {                                             \
    extern __shared__ __align__(128) char shared[];                                                   \
    SplitAttention<type, depth, Tile<type>, Products<type, depth, Tile<type>>>(params, shared).run(); \
  }
#define KEEL_DEFINE_SPLIT(family, uses_mma, Products, type, depth) \
  KEEL_DEFINE_SPLIT_OF(split_##family, resident_split_blocks(uses_mma, depth), Products, type, depth, KeyTile)
#define KEEL_DEFINE_GATHERING(family, Products, type, depth) \
  KEEL_DEFINE_SPLIT_OF(split_gathering_##family, 1, Products, type, depth, GatheredTile)
