#include "onnx/operators/search/logits_rules.h"

#include <limits>

#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

constexpr double kForbidden = std::numeric_limits<float>::lowest();
// The first timestamp is at most a second into the audio.
constexpr int64_t kLatestFirstTimestamp = 50;

Value forbid(Value scores, Value condition) { return where(condition, kForbidden, scores); }

Value negated(Value condition) { return map(MapOp::Not, {condition}); }

// Whether each token of the vocabulary is among a row's `tokens`, which may hold any numbers.
Value is_among(Value scores, Value tokens) {
  Builder& builder = scores.builder();
  const Value size = builder.size(scores.dim(1));
  const Value places = where(both(at_most(0.0, tokens), less(tokens, size)),
                             along_axis(builder.iota(scores.dim(0)), 0, 2) * size + tokens, -1.0);
  return reshape(scattered(scores.size(), flat(places), broadcast(builder.scalar(DType::Bool, 1), {tokens.size()})),
                 scores.shape());
}

// The tokens that follow each earlier occurrence of a row's last n - 1 tokens, and -1 at the other positions.
Value ngram_endings(Value sequences, int64_t n) {
  Builder& builder = sequences.builder();
  const Dim length = sequences.dim(1);
  const Value ends = builder.iota(length);
  const Value back = builder.iota(min(n - 1, length)) + 1.0;
  const Value earlier = gather(sequences, 1, along_axis(ends, 0, 2) - back);
  const Value latest = with_unit_axis(gather(sequences, 1, builder.size(length) - back), 1);
  const Value differences = reduce(ReduceOp::Sum, cast(negated(equal(earlier, latest)), DType::I32), {2});
  return where(both(equal(reshape(differences, sequences.shape()), 0.0), at_most(builder.size(n - 1), ends)), sequences,
               -1.0);
}

// Timestamps come in pairs, but for the first, and never go back. One is forced if together they are likelier than any
// other token.
Value with_timestamp_rules(Value scores, Value sequences, int64_t end_token, const WhisperTokens& special) {
  Builder& builder = scores.builder();
  const Dim length = sequences.dim(1);
  const Value token = along_axis(builder.iota(scores.dim(1)), 1, 2);
  const auto is = [&](int64_t which) { return equal(token, builder.size(which)); };
  const Value first = builder.size(special.first_timestamp);
  const Value is_timestamp = at_most(first, token);
  const Value position = builder.iota(length);
  const Value was_timestamp = at_most(first, sequences);
  const auto has_timestamp = [&](Value where_to_look) {
    return reduce(ReduceOp::Max, both(was_timestamp, where_to_look), {1});
  };
  const Value has_begun = has_timestamp(less(position, builder.size(length - 1)));
  const Value ends_in_one = has_timestamp(equal(position, builder.size(length - 1)));
  const Value is_unpaired =
      both(both(ends_in_one, has_begun), negated(has_timestamp(equal(position, builder.size(length - 2)))));
  const Value latest_position = reduce(ReduceOp::Max, where(was_timestamp, position, -1.0), {1});
  const Value latest = reduce(ReduceOp::Max, where(equal(position, latest_position), sequences, -1.0), {1});

  scores = forbid(scores, either(is(special.no_timestamps), is(special.start_of_lm)));
  scores =
      forbid(scores, both(has_begun, either(is(special.start), either(is(special.translate), is(special.transcribe)))));
  scores = forbid(scores, where(is_unpaired, less(token, builder.size(end_token)), both(ends_in_one, is_timestamp)));
  scores = forbid(scores, both(is_timestamp, less(token, where(is_unpaired, latest, latest + 1.0))));
  scores = forbid(scores, both(negated(has_begun), less(first + kLatestFirstTimestamp, token)));

  const Value stamps = forbid(scores, negated(is_timestamp));
  const Value best = reduce(ReduceOp::Max, stamps, {1});
  const Value total = log(reduce(ReduceOp::Sum, where(less(kForbidden, stamps), exp(stamps - best), 0.0), {1})) + best;
  return forbid(scores,
                both(negated(is_timestamp), less(reduce(ReduceOp::Max, forbid(scores, is_timestamp), {1}), total)));
}

}  // namespace

Value LogitsRules::apply(Scope& scope, Value scores, Value sequences) const {
  Builder& builder = scope.builder();
  const Dim step = sequences.dim(1) - prompt_length;
  const Dim forced_steps = forced_tokens ? forced_tokens.dim(1) : 0;
  if (repetition_penalty) {
    const Value penalty = cast(scope.capture(repetition_penalty), DType::F32);
    scores = where(is_among(scores, sequences), where(less(scores, 0.0), scores * penalty, scores / penalty), scores);
  }
  if (no_repeat_ngram_size > 0)
    scores = forbid(scores, is_among(scores, ngram_endings(sequences, no_repeat_ngram_size)));
  if (vocab_mask) scores = forbid(scores, equal(scope.capture(vocab_mask), 0.0));
  if (prefix_vocab_mask) {
    scores = forbid(scores, both(builder.sizes({is_at_most(step, forced_steps)}, {}, DType::Bool),
                                 equal(scope.capture(prefix_vocab_mask), 0.0)));
  }
  if (min_length) {
    const Value is_short = less(builder.size(sequences.dim(1)), cast(scope.capture(min_length), DType::I64));
    scores = forbid(scores, both(is_short, equal(builder.iota(scores.dim(1)), builder.size(end_token))));
  }
  if (temperature) {
    const Value divisor = cast(scope.capture(temperature), DType::F32);
    scores = scores / where(less(0.0, divisor), divisor, 1.0);
  }
  if (uses_timestamps)
    scores = where(scope.capture(uses_timestamps), with_timestamp_rules(scores, sequences, end_token, whisper), scores);
  if (!forced_tokens) return scores;
  // A step past the last reads 0, and so forces -1.
  const Value forced = gather(scope.capture(forced_tokens) + 1.0, 1, builder.sizes({step}, {1}, DType::I64)) - 1.0;
  return where(both(at_most(0.0, forced), less(forced, builder.size(scores.dim(1)))),
               where(equal(builder.iota(scores.dim(1)), forced), builder.scalar(DType::F32, 0), kForbidden), scores);
}

}  // namespace keel::onnx
