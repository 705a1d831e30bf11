// The generation loop; keelrt/generate.h gives its behaviour.
//
// On a GPU it queues several steps and waits once. Each step's token goes from the sampler to the next step in the
// device's memory, so the GPU does not idle while the host learns of it.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "generation/decoder.h"
#include "generation/sampler.h"

namespace keel::generation {

class Generator {
 public:
  Generator(Config config, std::shared_ptr<session::Session> session);

  [[nodiscard]] const KeelrtGeneratorInfo& info() const { return info_; }
  [[nodiscard]] bool is_end(int32_t token) const;

  void start(std::span<const int32_t> prompt, const KeelrtSampling& sampling);
  int32_t next();

 private:
  // The keys of a long sequence and of a short one cannot share a cache.
  [[nodiscard]] bool is_long(int64_t length) const { return length > config_.longest_short_sequence; }
  void run_steps();
  // Returns the logits after the sequence.
  void* take_in_prompt();
  void upload_seen_tokens();

  Config config_;
  std::shared_ptr<session::Session> session_;
  KeelrtGeneratorInfo info_;
  Decoder decoder_;
  std::optional<Sampler> sampler_;
  uint64_t seed_ = 0;
  std::vector<int32_t> sequence_;
  std::deque<int32_t> ahead_;  // sampled, but not given yet
  bool is_new_ = false;        // no token has been sampled since start()
  std::shared_ptr<void> slots_, seen_;
};

}  // namespace keel::generation
