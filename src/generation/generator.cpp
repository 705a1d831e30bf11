#include "generation/generator.h"

#include <algorithm>
#include <array>
#include <random>

#include "generation/tensors.h"

namespace keel::generation {
namespace {

// The runtime keeps graphs for this many sets of addresses, and a reader cannot see the pause between such groups.
constexpr int64_t kQueuedSteps = 4;
// A prompt runs in pieces, since the model gives logits for each of its tokens.
constexpr int64_t kPromptTokensOnGpu = kMostKeptLogits;
constexpr int64_t kPromptTokensOnCpu = 256;

// What one step reads. Each field is aligned as a GPU's kernels need.
struct StepSlot {
  alignas(16) int64_t token = 0;
  alignas(16) std::array<int64_t, kPositionStreams> position{};
  alignas(16) float draw = 0;
};

// A number in [0, 1). It depends on nothing else, so tokens that were sampled ahead and dropped change no later one.
float draw_at(uint64_t seed, int64_t position) {
  std::seed_seq mixer{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32), static_cast<uint32_t>(position)};
  std::array<uint32_t, 4> words{};
  mixer.generate(words.begin(), words.end());
  return static_cast<float>(words[0] >> 8) * 0x1p-24F;
}

}  // namespace

Generator::Generator(Config config, std::shared_ptr<session::Session> session)
    : config_(std::move(config)),
      session_(std::move(session)),
      info_{&session_->info(), config_.vocabulary, config_.max_length, config_.sampling, config_.has_seed ? 1 : 0},
      decoder_(*session_, config_),
      slots_(session_->device().allocate((kQueuedSteps + 1) * int64_t{sizeof(StepSlot)})) {}

bool Generator::is_end(int32_t token) const { return std::ranges::count(config_.end_tokens, token) > 0; }

void Generator::start(std::span<const int32_t> prompt, const KeelrtSampling& sampling) {
  if (prompt.empty()) fail(ErrorCode::InvalidArgument, "the prompt has no tokens");
  if (std::ssize(prompt) >= config_.max_length) {
    fail(ErrorCode::InvalidArgument, "a prompt of {} tokens leaves no room: the model's sequences have at most {}",
         prompt.size(), config_.max_length);
  }
  for (size_t place = 0; place < prompt.size(); ++place) {
    if (prompt[place] < 0 || prompt[place] >= config_.vocabulary) {
      fail(ErrorCode::InvalidArgument, "the prompt has the token {} at position {}, but the model's are 0 to {}",
           prompt[place], place, config_.vocabulary - 1);
    }
  }
  const KeelrtSampling settings = normalised(sampling, config_.vocabulary);
  if (!sampler_ || !sampler_->is_for(settings))
    sampler_ = Sampler(*session_, decoder_.logits_type(), config_.vocabulary, settings);
  // The last token runs again in any case, for its logits.
  const int64_t shared = std::ranges::mismatch(prompt, sequence_).in1 - prompt.begin();
  const int64_t kept = std::min(shared, std::ssize(prompt) - 1);
  decoder_.rewind(is_long(decoder_.length()) && !is_long(kept) ? 0 : kept);
  sequence_.assign(prompt.begin(), prompt.end());
  ahead_.clear();
  seed_ = settings.seed;
  is_new_ = true;
}

int32_t Generator::next() {
  if (sequence_.empty()) fail(ErrorCode::InvalidArgument, "no sequence has been started");
  if (std::ssize(sequence_) >= config_.max_length) {
    fail(ErrorCode::InvalidArgument, "the cache is full: the model's sequences have at most {} tokens",
         config_.max_length);
  }
  if (ahead_.empty()) {
    try {
      run_steps();
    } catch (...) {
      // A step may have been queued or half done, so the state is made anew from the sequence.
      decoder_.rewind(0);
      is_new_ = true;
      decoder_.wait();
      throw;
    }
  }
  sequence_.push_back(ahead_.front());
  ahead_.pop_front();
  return sequence_.back();
}

void* Generator::take_in_prompt() {
  const int64_t piece = session_->device().info().is_host ? kPromptTokensOnCpu : kPromptTokensOnGpu;
  void* logits = nullptr;
  while (decoder_.length() < std::ssize(sequence_)) {
    const std::span<const int32_t> rest = std::span(sequence_).subspan(decoder_.length());
    // The model chooses its rotary tables by the length so far.
    const bool starts_long = rest.size() == sequence_.size() && is_long(std::ssize(rest));
    logits =
        decoder_.run(rest.first(starts_long ? config_.longest_short_sequence + 1 : std::min(piece, std::ssize(rest))));
  }
  return logits;
}

void Generator::upload_seen_tokens() {
  const Tensor seen(DType::Bool, {config_.vocabulary});
  std::fill_n(seen.data(), config_.vocabulary, 0);
  for (const int32_t token : sequence_) seen.data()[token] = 1;
  seen_ = uploaded(*session_, seen);
}

void Generator::run_steps() {
  const int64_t length = std::ssize(sequence_);
  if (is_long(length) && !is_long(decoder_.length())) {
    decoder_.rewind(0);
    is_new_ = true;
  }
  // The first token comes alone, as soon as it can.
  const bool runs_ahead = !is_new_ && !session_->device().info().is_host && decoder_.can_rewind();
  const int64_t end =
      is_long(length) ? config_.max_length : std::min(config_.max_length, config_.longest_short_sequence + 1);
  const int64_t steps = runs_ahead ? std::min(kQueuedSteps, end - length) : 1;
  decoder_.reserve(length + steps - 1);
  if (is_new_ && sampler_->penalises()) upload_seen_tokens();

  std::array<StepSlot, kQueuedSteps + 1> slots{};
  slots[0].token = sequence_.back();
  for (int64_t step = 0; step < steps; ++step) {
    slots.at(step).position.fill(length - 1 + step);
    slots.at(step).draw = draw_at(seed_, length + step);
  }
  copy_bytes(*session_, slots_.get(), true, slots.data(), false, sizeof(slots));
  for (int64_t step = 0; step < steps; ++step) {
    char* slot = bytes_of(slots_) + (step * int64_t{sizeof(StepSlot)});
    void* logits = is_new_ ? take_in_prompt()
                           : decoder_.enqueue(slot + offsetof(StepSlot, token), slot + offsetof(StepSlot, position));
    sampler_->enqueue(
        {logits, slot + offsetof(StepSlot, draw), seen_.get(), slot + sizeof(StepSlot) + offsetof(StepSlot, token)});
  }
  decoder_.wait();
  sampler_->wait();
  copy_bytes(*session_, slots.data(), false, slots_.get(), true, sizeof(slots));
  for (int64_t step = 1; step <= steps; ++step) {
    // Only logits that are all NaN or -infinity can lead the search into its padding.
    ahead_.push_back(static_cast<int32_t>(std::min(slots.at(step).token, config_.vocabulary - 1)));
  }
  is_new_ = false;
}

}  // namespace keel::generation
