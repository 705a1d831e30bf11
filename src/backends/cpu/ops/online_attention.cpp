#include "backends/cpu/ops/online_attention.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/kernels/attention_table.h"
#include "backends/cpu/ops/gemm.h"

namespace keel::cpu {
namespace {

// Up to this many queries, packing a tile costs more than summing each score across the lanes of a vector.
constexpr int64_t kMostInPlace = 16;
constexpr int64_t kPackedTileKeys = 256;
constexpr int64_t kInPlaceTileFloats = 4096;

}  // namespace

int64_t HeadRows::adjacent(Interval rows) const {
  int64_t end = rows.first >= before ? rows.end() : beams != nullptr ? rows.first + 1 : std::min(before, rows.end());
  while (end < rows.end() && row(end) == row(end - 1) + row_bytes) end = end >= before ? rows.end() : end + 1;
  return end - rows.first;
}

OnlineAttention::OnlineAttention(const Machine& machine, const Form& form, int64_t tokens)
    : machine_(machine),
      form_(form),
      state_stride_(round_up(form.depth + kSoftmaxStateFloats, 16)),
      tile_keys_(round_up(std::clamp<int64_t>(kInPlaceTileFloats / form.depth, 32, kPackedTileKeys), 16)),
      tokens_together_(ceil_div(int64_t{4} * kStripRows, form.group)) {
  const bool packs = tokens * form.group > kMostInPlace;
  if (packs) tile_keys_ = kPackedTileKeys;
  layout_.add<float>(checked_mul(tokens_together_ * form.group, tile_keys_));  // the scores
  widened_offset_ =
      layout_.add<float>(form.dtype != DType::F32 || form.gathers ? checked_mul(2 * tile_keys_, form.depth) : 0);
  packed_keys_offset_ = layout_.add<float>(packs ? packed_size(machine, tile_keys_, form.depth) : 0);
  packed_values_offset_ = layout_.add<float>(packs ? packed_size(machine, form.depth, tile_keys_) : 0);
}

KeySpan OnlineAttention::seen_by(const SampleKeys& sample, Interval tokens) const {
  return {sample.seen_by(tokens.first, form_.window).first, sample.seen_by(tokens.end() - 1, form_.window).end};
}

Interval OnlineAttention::seen_in(const Tile& tile, const Task& task, Interval tokens) const {
  const KeySpan seen = seen_by(task.sample, {task.tokens.first + tokens.first, tokens.count});
  const int64_t first = std::clamp<int64_t>(seen.first - tile.span.first, 0, tile.span.count);
  return {first, std::clamp(seen.end - tile.span.first, first, tile.span.count) - first};
}

const float* OnlineAttention::floats_of(const HeadRows& cache, Interval rows, float* room) const {
  for (int64_t done = 0, count = 0; done < rows.count; done += count) {
    const std::byte* from = cache.row(rows.first + done);
    float* to = room + (done * form_.depth);
    count = cache.adjacent({rows.first + done, rows.count - done});
    if (cache.coding != CacheCoding::Plain) {
      machine_.attention->decode(cache.coding, from, count, form_.depth, cache.scales, to);
    } else if (form_.dtype != DType::F32) {
      machine_.attention->widen(form_.dtype, from, count * form_.depth, to);
    } else if (count < rows.count) {
      std::memcpy(to, from, count * cache.row_bytes);
    } else {
      return reinterpret_cast<const float*>(from);
    }
  }
  return room;
}

const float* OnlineAttention::bias_of(const Task& task, int64_t token, int64_t member, int64_t key) {
  return advanced(task.bias, (token * task.bias_token_stride) + (member * task.bias_head_stride) + key);
}

void OnlineAttention::run(const Task& task) const {
  const int64_t depth = form_.depth;
  const int64_t queries = task.tokens.count * form_.group;
  std::fill_n(task.states, queries * state_stride_, 0.0F);
  for (int64_t query = 0; query < queries; ++query)
    task.states[(query * state_stride_) + depth + kTopScore] = -std::numeric_limits<float>::infinity();
  for (int64_t first = task.span.first; first < task.span.end; first += tile_keys_) {
    const int64_t count = std::min(tile_keys_, task.span.end - first);
    auto* const room = reinterpret_cast<float*>(task.scratch + widened_offset_);
    const Tile tile{{first, count},
                    floats_of(task.keys, {first, count}, room),
                    floats_of(task.values, {first, count}, room + (tile_keys_ * depth))};
    // A product gives hidden values a weight of 0, which hides only finite ones.
    const auto has_nan = [&] {
      return !std::isfinite(machine_.kernels->greatest_magnitude(tile.values, count * depth));
    };
    const auto hides_some = [&] {
      return seen_in(tile, task, {0, 1}).count < count || seen_in(tile, task, {task.tokens.count - 1, 1}).count < count;
    };
    const bool is_careful = task.bias != nullptr && has_nan();
    queries <= kMostInPlace || is_careful || (hides_some() && has_nan()) ? attend_in_place(task, tile, is_careful)
                                                                         : attend_packed(task, tile);
  }
}

// Reading the cache bounds this, so each of the two products fetches half of the next tile.
void OnlineAttention::attend_in_place(const Task& task, const Tile& tile, bool is_careful) const {
  const AttentionTable& kernels = *machine_.attention;
  const int64_t depth = form_.depth;
  const int64_t next_rows = std::min(task.span.end - tile.span.end(), tile_keys_);
  const auto half_of_next = [&](int64_t half) {
    const auto address = [&](const HeadRows& cache) {
      return reinterpret_cast<uintptr_t>(cache.row(tile.span.end())) + (half * next_rows * cache.row_bytes / 2);
    };
    return next_rows == 0 ? CachePrefetch()
                          : CachePrefetch{{address(task.keys), address(task.values)},
                                          ceil_div(next_rows * task.keys.row_bytes, 2 * tile_keys_)};
  };
  for (int64_t token = 0; token < task.tokens.count; ++token) {
    const Interval seen = seen_in(tile, task, {token, 1});
    if (seen.count == 0) continue;
    float* states = task.states + (token * form_.group * state_stride_);
    CacheTile part{.queries = form_.group,
                   .keys = seen.count,
                   .depth = depth,
                   .cache = tile.keys + (seen.first * depth),
                   .cache_stride = depth,
                   .scores = reinterpret_cast<float*>(task.scratch),
                   .score_stride = tile_keys_,
                   .prefetch = token == 0 ? half_of_next(0) : CachePrefetch()};
    kernels.score(part, task.queries + (token * form_.group * depth), depth, form_.scale);
    const int64_t first_key = tile.span.first + seen.first;
    for (int64_t query = 0; query < form_.group; ++query) {
      kernels.weigh(part.scores + (query * tile_keys_), seen.count, form_.softcap,
                    bias_of(task, token, query, first_key), states + (query * state_stride_), depth);
    }
    part.cache = tile.values + (seen.first * depth);
    if (token == 0) part.prefetch = half_of_next(1);
    is_careful ? mix_carefully(part, task, token, first_key) : kernels.mix(part, states, state_stride_);
  }
}

void OnlineAttention::mix_carefully(const CacheTile& part, const Task& task, int64_t token, int64_t first_key) const {
  for (int64_t key = 0; key < part.keys; ++key) {
    const float* value = part.cache + (key * part.depth);
    const bool is_finite = std::isfinite(machine_.kernels->greatest_magnitude(value, part.depth));
    for (int64_t query = 0; query < part.queries; ++query) {
      if (!is_finite && *bias_of(task, token, query, first_key + key) <= kHidingBias) continue;
      machine_.attention->mix({1, 1, part.depth, value, part.depth, part.scores + (query * part.score_stride) + key},
                              task.states + (((token * part.queries) + query) * state_stride_), state_stride_);
    }
  }
}

void OnlineAttention::attend_packed(const Task& task, const Tile& tile) const {
  const KernelTable& kernels = *machine_.kernels;
  const int64_t depth = form_.depth;
  auto* const scores = reinterpret_cast<float*>(task.scratch);
  auto* const keys = reinterpret_cast<float*>(task.scratch + packed_keys_offset_);
  auto* const values = reinterpret_cast<float*>(task.scratch + packed_values_offset_);
  kernels.pack({tile.keys, depth, 1}, tile.span.count, depth, keys);
  kernels.pack({tile.values, 1, depth}, depth, tile.span.count, values);
  for (int64_t part = 0; part * tokens_together_ < task.tokens.count; ++part) {
    const Interval tokens = part_of(task.tokens.count, tokens_together_, part);
    const Interval seen = seen_in(tile, task, tokens);
    if (seen.count == 0) continue;
    const int64_t queries = tokens.count * form_.group;
    float* const states = task.states + (tokens.first * form_.group * state_stride_);
    // A product takes whole panels of keys.
    const int64_t first = seen.first / kernels.panel_columns * kernels.panel_columns;
    const int64_t end = std::min(round_up(seen.end(), kernels.panel_columns), round_up(tile.span.count, kernels.lanes));
    multiply_block(
        kernels,
        {.rows = queries,
         .columns = end - first,
         .depth = depth,
         .depth_block = depth,
         .output = scores + first,
         .output_stride = tile_keys_,
         .finish = {.scale = form_.scale}},
        [&](Interval /*depth*/) { return WeightBlock{{keys + (first * depth), depth}}; },
        DenseRows(task.queries + (tokens.first * form_.group * depth), depth));
    for (int64_t token = 0, query = 0; token < tokens.count; ++token) {
      const Interval own = seen_in(tile, task, {tokens.first + token, 1});
      for (; query < (token + 1) * form_.group; ++query) {
        float* row = scores + (query * tile_keys_);
        std::fill(row + seen.first, row + own.first, 0.0F);
        std::fill(row + own.end(), row + seen.end(), 0.0F);
        machine_.attention->weigh(row + own.first, own.count, form_.softcap,
                                  bias_of(task, tokens.first + token, query % form_.group, tile.span.first + own.first),
                                  states + (query * state_stride_), depth);
      }
    }
    multiply_block(
        kernels,
        {.rows = queries,
         .columns = depth,
         .depth = seen.count,
         .depth_block = seen.count,
         .output = states,
         .output_stride = state_stride_,
         .finish = {.addend = states, .addend_stride = state_stride_}},
        [&](Interval /*depth*/) { return WeightBlock{{values, tile.span.count}, seen.first}; },
        DenseRows(scores + seen.first, tile_keys_));
  }
}

}  // namespace keel::cpu
