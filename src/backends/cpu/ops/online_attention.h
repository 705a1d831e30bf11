// One thread's part of attention over a KV cache: the queries of some tokens that share a key-value head, against a
// span of its keys. The keys pass in tiles under an online softmax, so the scratch memory does not grow with the cache.
#pragma once

#include "backends/cpu/device/device.h"
#include "base/attention_rules.h"
#include "base/cache_rules.h"
#include "base/dtype.h"

namespace keel::cpu {

struct CacheTile;

// The keys or the values of one head, as they are stored.
struct HeadRows {
  const std::byte* old_rows = nullptr;  // with beams, those of the first beam
  const std::byte* new_rows = nullptr;  // from the row `before` on
  int64_t before = 0;
  int64_t row_bytes = 0;
  const int32_t* beams = nullptr;  // optional, for each old row
  int64_t beam_bytes = 0;
  CacheCoding coding = CacheCoding::Plain;
  const float* scales = nullptr;

  [[nodiscard]] const std::byte* row(int64_t index) const {
    if (index >= before) return new_rows + ((index - before) * row_bytes);
    return old_rows + (beams != nullptr ? beams[index] * beam_bytes : 0) + (index * row_bytes);
  }
  // How many of the rows, of which there is one at least, follow the first in memory, with it.
  [[nodiscard]] int64_t adjacent(Interval rows) const;
};

class OnlineAttention {
 public:
  struct Form {
    DType dtype = DType::F32;  // of a plain cache
    int64_t group = 0;         // the queries of one token
    int64_t depth = 0;
    float scale = 1;
    float softcap = 0;
    KeyWindow window;
    bool gathers = false;  // the rows may be coded, or not be adjacent
  };

  struct Task {
    SampleKeys sample;
    Interval tokens;
    KeySpan span;          // the other keys are left to other tasks
    const float* queries;  // [tokens, group, depth]
    HeadRows keys, values;
    const float* bias;  // optional: the row of the first query
    int64_t bias_token_stride, bias_head_stride;
    float* states;  // receives one for each query, state_stride() apart; see attention_table.h
    std::byte* scratch;
  };

  // A task has at most `tokens`.
  OnlineAttention(const Machine& machine, const Form& form, int64_t tokens);

  [[nodiscard]] int64_t scratch_bytes() const { return layout_.bytes(); }
  [[nodiscard]] int64_t state_stride() const { return state_stride_; }
  // The keys that any of the tokens see.
  [[nodiscard]] KeySpan seen_by(const SampleKeys& sample, Interval tokens) const;

  void run(const Task& task) const;

 private:
  // Rows of the cache as floats.
  struct Tile {
    Interval span;
    const float* keys;
    const float* values;
  };

  // In the cache itself if they can be, and otherwise in `room`.
  [[nodiscard]] const float* floats_of(const HeadRows& cache, Interval rows, float* room) const;
  // Null without a bias.
  [[nodiscard]] static const float* bias_of(const Task& task, int64_t token, int64_t member, int64_t key);
  // As rows of the tile.
  [[nodiscard]] Interval seen_in(const Tile& tile, const Task& task, Interval tokens) const;
  // A careful one keeps the values that are not finite from the queries whose bias hides them.
  void attend_in_place(const Task& task, const Tile& tile, bool is_careful) const;
  void mix_carefully(const CacheTile& part, const Task& task, int64_t token, int64_t first_key) const;
  void attend_packed(const Task& task, const Tile& tile) const;

  Machine machine_;
  Form form_;
  int64_t state_stride_;
  int64_t tile_keys_;
  int64_t tokens_together_;  // whose scores are in the first-level cache at one time
  ScratchLayout layout_;
  int64_t widened_offset_ = 0, packed_keys_offset_ = 0, packed_values_offset_ = 0;
};

}  // namespace keel::cpu
