// One thread's part of attention over a KV cache: the queries of some tokens that share a key-value head, against a
// span of its keys. The keys pass in tiles under an online softmax, so the scratch memory does not grow with the cache.
#pragma once

#include "backends/cpu/device/device.h"
#include "base/attention_rules.h"
#include "base/dtype.h"

namespace keel::cpu {

class OnlineAttention {
 public:
  struct Form {
    DType dtype = DType::F32;  // of the cache
    int64_t group = 0;         // the queries of one token
    int64_t depth = 0;
    float scale = 1;
    float softcap = 0;
    KeyWindow window;
  };

  struct Task {
    SampleKeys sample;
    Interval tokens;
    KeySpan span;          // the other keys are left to other tasks
    const float* queries;  // [tokens, group, depth]
    const std::byte* keys;
    const std::byte* values;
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

  // As rows of the tile.
  [[nodiscard]] Interval seen_in(const Tile& tile, const Task& task, Interval tokens) const;
  void attend_in_place(const Task& task, const Tile& tile) const;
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
