// A decoder with the state of one sequence, which its runs update in place.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "generation/config.h"
#include "session/session.h"

namespace keel::generation {

// Some models take a position in time, height and width. For text the three are equal.
constexpr int64_t kPositionStreams = 3;
// Memory for the logits of more tokens than this is given back at the next token.
constexpr int64_t kMostKeptLogits = 512;

class Decoder {
 public:
  // Fails if the model has an input that the configuration does not explain. Both must outlive this.
  Decoder(session::Session& session, const Config& config);

  [[nodiscard]] DType logits_type() const { return logits_type_; }
  // How many tokens the state has taken in.
  [[nodiscard]] int64_t length() const { return length_; }
  // Whether the state of a prefix is part of that of the whole.
  [[nodiscard]] bool can_rewind() const { return can_rewind_; }

  // Leaves the state with at most that many tokens; with none, unless it can rewind.
  void rewind(int64_t length);
  // Makes room for that many tokens. No run may be queued.
  void reserve(int64_t length);

  // Both return the device address of the logits that follow the last token, which last until the next run.
  void* run(std::span<const int32_t> tokens);
  // For one token. It, and its position in each of kPositionStreams, are int64 on the device.
  void* enqueue(void* token, void* position);
  void wait();

 private:
  struct State {
    size_t input = 0, output = 0;  // places in the tensors of a run
    DType dtype = DType::F32;
    std::vector<int64_t> shape;  // of a cache: [1, heads, rows, depth]
    bool grows = false;
    std::shared_ptr<void> memory;
  };

  void add_state(const KeelrtTensorInfo& past, const std::string& present, bool grows);
  [[nodiscard]] std::shared_ptr<void> zeros(const State& state, int64_t rows) const;
  // Makes the memory, which has the state's shape, its past and its present.
  void keep(State& state, std::shared_ptr<void> memory);
  void allocate_logits(int64_t count);
  // Sets the lengths of the mask and the caches for that many new tokens.
  void prepare(int64_t count);

  session::Session& session_;
  const Config& config_;
  std::vector<KeelrtTensor> inputs_, outputs_;  // the logits are the first output
  KeelrtTensor* ids_ = nullptr;
  KeelrtTensor* mask_ = nullptr;       // null if the model has no such input
  KeelrtTensor* positions_ = nullptr;  // likewise
  int64_t position_streams_ = 1;
  std::vector<State> states_;
  DType logits_type_ = DType::F32;
  bool can_rewind_;
  bool is_blank_ = true;  // the states that do not grow are all zeros
  int64_t length_ = 0;
  int64_t capacity_ = 0;
  int64_t logit_rows_ = 0;
  std::shared_ptr<void> ones_, logits_;
};

}  // namespace keel::generation
