// ONNX Runtime's operators that generate whole sequences. Each is a loop whose iteration runs the decoder on the latest
// tokens and chooses the next ones, all on the device; the host only reads whether to go on.
#include <array>
#include <limits>

#include "onnx/import/registry.h"
#include "onnx/operators/search/decoding_graphs.h"
#include "onnx/operators/search/logits_rules.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

// What a search keeps from one step to the next, besides the caches.
struct SearchState {
  Value sequences;     // I64 [row, position]
  Value parents;       // the row that each sequence continues; absent where that is always its own
  Value is_done;       // Bool [sample, 1]
  Values own;          // what one kind of search needs
  Value scores;        // of the latest step's candidates, if they are to be collected
  Value cross_scores;  // likewise, [row, chosen head, frame]; the first step has none
};

using SearchStep =
    FunctionRef<SearchState(Scope& scope, const SearchState& state, const Prediction& prediction, bool is_first)>;

// Steps on from the first token until every sample is done or the sequences are `max_length` long. The result's scores
// of both kinds are those of all steps.
SearchState loop_from(NodeContext& node, const DecodingGraphs& graphs, const Dim& max_length, const SearchState& first,
                      const SelfCaches& first_caches, SearchStep step) {
  const auto own_count = std::ssize(first.own);
  const auto cache_count = std::ssize(first_caches.parts);
  const auto packed = [&](const SearchState& state, const SelfCaches& caches) {
    Values all{state.sequences, state.is_done};
    all.insert(all.end(), state.own.begin(), state.own.end());
    all.insert(all.end(), caches.parts.begin(), caches.parts.end());
    if (state.parents) all.push_back(state.parents);
    if (caches.beams) all.push_back(caches.beams);
    return all;
  };
  const auto unpacked = [&](const Values& all) {
    return SearchState{all[0], first.parents ? all[2 + own_count + cache_count] : Value(), all[1],
                       Values(all.begin() + 2, all.begin() + 2 + own_count)};
  };
  LoopControl control{.most_trips = max_length - first.sequences.dim(1), .enters = 1};
  const auto iterate = [&](Scope& scope, Value /*iteration*/, const Values& carried) {
    SearchState state = unpacked(carried);
    SelfCaches caches{{carried.begin() + 2 + own_count, carried.begin() + 2 + own_count + cache_count},
                      first_caches.are_buffers,
                      first_caches.beams ? carried.back() : Value()};
    graphs.unify_lengths(state.sequences, caches);
    const Prediction next = graphs.next(scope, state.sequences, caches, state.parents);
    state = step(scope, state, next, false);
    control.continues = 1 - read_dims(scope, reduce_all(ReduceOp::Min, state.is_done), {0, 1})[0];
    Values outputs = packed(state, next.caches);
    if (state.scores) outputs.push_back(state.scores);
    if (state.cross_scores) outputs.push_back(state.cross_scores);
    return outputs;
  };
  const Values initial = packed(first, first_caches);
  const Values results =
      lower_loop(node, control, initial, iterate, "its decoder does not fit sequences this long; lower max_length");
  SearchState last = unpacked(results);
  if (first.scores) last.scores = concat({with_unit_axis(first.scores, 0), results[initial.size()]}, 0);
  if (results.size() > initial.size() + (first.scores ? 1 : 0)) last.cross_scores = results.back();
  return last;
}

SearchState run_search(NodeContext& node, const DecodingGraphs& graphs, const Dim& max_length, const SearchState& start,
                       SearchStep step) {
  const SearchState first = step(node.scope(), start, graphs.first(), true);
  try {
    return loop_from(node, graphs, max_length, first,
                     graphs.first_buffers(max_length, static_cast<bool>(first.parents)), step);
  } catch (const NeedsExactCaches&) {
    return loop_from(node, graphs, max_length, first, graphs.first().caches, step);
  }
}

Dim positive_input(NodeContext& node, size_t index, const char* name) {
  const Dim number = node.dim(node.input(index));
  node.builder().require(is_less(0, number), formatted("{} is {{}}, but must be positive", name), {{number}});
  return max(number, 1);
}

Dim max_length_after(NodeContext& node, Value prompts) {
  const Dim length = positive_input(node, 1, "max_length");
  node.builder().require(is_less(prompts.dim(1), length), "max_length is {}, but the prompts already have {} tokens",
                         {{length}, {prompts.dim(1)}});
  return length;
}

Value optional_scalar(NodeContext& node, size_t index) {
  return node.has_input(index) ? node.scalar_input(index) : Value();
}

// The two masks are the inputs after the penalty.
LogitsRules common_rules(NodeContext& node, const DecodingGraphs& graphs, const Dim& beams, size_t penalty_index) {
  LogitsRules rules{.end_token = node.required<int64_t>("eos_token_id"),
                    .prompt_length = graphs.prompts().dim(1),
                    .no_repeat_ngram_size = node.integer("no_repeat_ngram_size", 0),
                    .min_length = optional_scalar(node, 2),
                    .repetition_penalty = optional_scalar(node, penalty_index)};
  if (const Value penalty = rules.repetition_penalty)
    node.builder().require(node.dim(less(0.0, penalty)), "repetition_penalty must be greater than 0");
  const Dim tokens = graphs.first().logits.dim(1);
  if (const Value mask = node.optional_input(penalty_index + 1))
    rules.vocab_mask = expect_shape(mask, {tokens}, "vocab_mask has shape {}, but needs {}");
  if (const Value mask = node.optional_input(penalty_index + 2)) {
    rules.prefix_vocab_mask = repeat_each(
        expect_shape(mask, {graphs.samples(), tokens}, "prefix_vocab_mask has shape {}, but needs {}"), 0, beams);
  }
  return rules;
}

Value filled_with(Builder& builder, DType dtype, double value, const Shape& shape) {
  return broadcast(builder.scalar(dtype, value), shape);
}

Values greedy_search(NodeContext& node) {
  Builder& builder = node.builder();
  const DecodingGraphs graphs(node, 1, node.optional_input(6), {});
  const Dim max_length = max_length_after(node, graphs.prompts());
  const LogitsRules rules = common_rules(node, graphs, 1, 3);
  const auto padding = node.required<int64_t>("pad_token_id");
  const SearchState start{.sequences = graphs.prompts(),
                          .is_done = filled_with(builder, DType::Bool, 0, {graphs.prompts().dim(0), 1})};
  const auto step = [&](Scope& scope, const SearchState& state, const Prediction& prediction, bool /*is_first*/) {
    const Value best =
        position_of_extreme(ReduceOp::Max, rules.apply(scope, prediction.logits, state.sequences), 1, false);
    const Value is_done = either(state.is_done, equal(best, scope.builder().size(rules.end_token)));
    return SearchState{.sequences = concat({state.sequences, where(is_done, scope.builder().size(padding), best)}, 1),
                       .is_done = is_done};
  };
  const Value sequences = run_search(node, graphs, max_length, start, step).sequences;
  return {cast(pad(sequences, 1, 0, max_length, builder.size(padding)), DType::I32)};
}

// x is [sample, item, ...], and `order` [sample, choice] names items of the same sample.
Value chosen_items(Value x, Value order) {
  Builder& builder = x.builder();
  const Value items = reshape(x, spliced(x.shape(), 0, 2, {x.dim(0) * x.dim(1)}));
  return take(items, 0, along_axis(builder.iota(x.dim(0)), 0, 2) * builder.size(x.dim(1)) + order);
}

class BeamSearch {
 public:
  // Its own state. Each begins [sample, beam]. The finished sequences are the best so far, best first and padded; a
  // place without one has the score -infinity. The last two are kept only for cross_qk: for each position of a sequence
  // the row in which the decoder took that token, or -1.
  enum Part : std::uint8_t { kLogProbabilities, kFinished, kFinishedScores, kLineages, kFinishedLineages };

  BeamSearch(NodeContext& node, const Dim& samples, const Dim& beams, const Dim& max_length, const LogitsRules& rules)
      : samples_(samples),
        beams_(beams),
        max_length_(max_length),
        rules_(rules),
        length_penalty_(node.has_input(5) ? cast(node.scalar_input(5), DType::F32)
                                          : node.builder().scalar(DType::F32, 1)),
        pad_token_(node.required<int64_t>("pad_token_id")),
        stops_early_(node.flag("early_stopping")),
        keeps_scores_(node.wants_output(2)),
        keeps_cross_scores_(node.wants_output(3)),
        chosen_heads_(node.optional_input(12)) {}

  [[nodiscard]] SearchState start(Value prompts) const {
    Builder& builder = prompts.builder();
    // Only the first beam takes part in the first step, or all would choose alike.
    const Value is_first = equal(broadcast(builder.iota(beams_), {samples_, beams_}), 0.0);
    SearchState state{.sequences = prompts,
                      .is_done = filled_with(builder, DType::Bool, 0, {samples_, 1}),
                      .own = {where(is_first, builder.scalar(DType::F32, 0), -1e9),
                              filled_with(builder, DType::I32, 0, {samples_, beams_, max_length_}),
                              filled_with(builder, DType::F32, kNone, {samples_, beams_})}};
    if (keeps_cross_scores_)
      state.own.resize(kFinishedLineages + 1, filled_with(builder, DType::I32, -1, {samples_, beams_, max_length_}));
    return state;
  }

  SearchState operator()(Scope& scope, SearchState state, const Prediction& prediction, bool is_first) const {
    Builder& builder = scope.builder();
    const Value logits = prediction.logits;
    if (keeps_cross_scores_) {
      const Value own = reshape(cast(builder.iota(samples_ * beams_), DType::I32), {samples_, beams_, 1});
      state.own[kLineages] =
          where(equal(builder.iota(max_length_), builder.size(state.sequences.dim(1) - 1)), own, state.own[kLineages]);
    }
    const Dim tokens = logits.dim(1);
    const Value next = rules_.apply(scope, log_softmax(logits), state.sequences);
    const Value scores = reshape(next, {samples_, beams_, tokens}) + with_unit_axis(state.own[kLogProbabilities], 2);
    // At most one candidate of each beam ends, so twice as many leave enough that go on.
    const Value all = reshape(scores, {samples_, beams_ * tokens});
    const Value order = sort_order(all, true, 2 * beams_);
    const Value sums = chosen_items(all, order);
    const Value token = binary(MapOp::Rem, order, builder.size(tokens));
    const Value rows = along_axis(builder.iota(samples_), 0, 2) * builder.size(beams_) + order / builder.size(tokens);
    const Value ends = equal(token, builder.size(rules_.end_token));

    const auto leading = [&](Value x) { return slice(x, 1, 0, beams_); };
    SearchState result = with_finished(scope, state, leading(rows), leading(sums), leading(ends));
    const Value worst = slice(result.own[kFinishedScores], 1, beams_ - 1, 1);
    const Value hope = penalised(scope, slice(sums, 1, 0, 1), state.sequences.dim(1));
    result.is_done = either(state.is_done, stops_early_ ? less(kNone, worst) : at_most(hope, worst));

    const Value going = sort_order(ends, false, beams_);
    result.parents = flat(chosen_items(rows, going));
    result.sequences =
        concat({take(state.sequences, 0, result.parents), with_unit_axis(flat(chosen_items(token, going)), 1)}, 1);
    result.own[kLogProbabilities] = chosen_items(sums, going);
    if (keeps_cross_scores_) result.own[kLineages] = lineages_of(state, chosen_items(rows, going));
    if (keeps_cross_scores_ && !is_first) result.cross_scores = chosen_cross_scores(scope, prediction);
    result.scores = keeps_scores_ ? scores : Value();
    return result;
  }

  // Counts the beams that are still going as finished.
  SearchState finish(Scope& scope, const SearchState& state) const {
    return with_finished(scope, state, reshape(scope.builder().iota(samples_ * beams_), {samples_, beams_}),
                         state.own[kLogProbabilities], scope.builder().scalar(DType::Bool, 1));
  }

  // [sample, sequence, chosen head, step, frame], with zeros after a sequence's end.
  [[nodiscard]] Value cross_scores_of(const SearchState& last, const Dim& returned) const {
    const Value all = last.cross_scores;
    Builder& builder = all.builder();
    const Value lineages = slice(last.own[kFinishedLineages], 1, 0, returned);
    const Value rows = cast(pad_zeros(lineages, 2, -rules_.prompt_length, all.dim(0)), DType::I64);
    const Value places = where(less(rows, 0.0), rows, builder.iota(all.dim(0)) * builder.size(all.dim(1)) + rows);
    return move_axis(gather(reshape(all, spliced(all.shape(), 0, 2, {all.dim(0) * all.dim(1)})), 0, places), 2, 3);
  }

 private:
  static constexpr double kNone = -std::numeric_limits<double>::infinity();

  Value penalised(Scope& scope, Value sums, const Dim& length) const {
    const Value divisor =
        binary(MapOp::Pow, size_as(scope.builder(), length, DType::F32), scope.capture(length_penalty_));
    return maximum(sums / divisor, std::numeric_limits<float>::lowest());
  }

  [[nodiscard]] Value lineages_of(const SearchState& state, Value rows) const {
    return take(reshape(state.own[kLineages], {samples_ * beams_, max_length_}), 0, rows);
  }

  Value chosen_cross_scores(Scope& scope, const Prediction& prediction) const {
    Values layers = prediction.cross_scores;
    if (layers.empty() || layers[0].rank() != 4)
      fail(ErrorCode::InvalidModel, "cross_qk needs a decoder that gives each layer's scores after its caches");
    const Dim heads = layers[0].dim(1);
    const Shape shape{samples_ * beams_, heads, 1, layers[0].dim(3)};
    for (Value& layer : layers) layer = expect_shape(layer, shape, "a layer's scores have shape {}, but need {}");
    const Value all = reshape(concat(layers, 1), {shape[0], heads * std::ssize(layers), shape[3]});
    if (!chosen_heads_) return all;
    const Value given = scope.capture(chosen_heads_);
    const Value pairs =
        expect_shape(given, {floor_div(given.size(), 2), 2}, "cross_qk_layer_head has shape {}, but needs {}");
    const auto column = [&](int64_t which, const Dim& count) {
      return checked_positions(flat(slice(pairs, 1, which, 1)), count);
    };
    return take(all, 1, column(0, std::ssize(layers)) * scope.builder().size(heads) + column(1, heads));
  }

  // `rows` is [sample, beam], and names the sequences that may have finished.
  SearchState with_finished(Scope& scope, SearchState state, Value rows, Value sums, Value ends) const {
    const Value sequences = take(state.sequences, 0, rows);
    const Value scores = where(where(state.is_done, 0.0, ends), penalised(scope, sums, sequences.dim(2)), kNone);
    const Value padded = cast(pad(sequences, 2, 0, max_length_, scope.builder().size(pad_token_)), DType::I32);
    const Value all_scores = concat({state.own[kFinishedScores], scores}, 1);
    const Value order = sort_order(all_scores, true, beams_);
    state.own[kFinished] = chosen_items(concat({state.own[kFinished], padded}, 1), order);
    state.own[kFinishedScores] = chosen_items(all_scores, order);
    if (keeps_cross_scores_)
      state.own[kFinishedLineages] =
          chosen_items(concat({state.own[kFinishedLineages], lineages_of(state, rows)}, 1), order);
    return state;
  }

  Dim samples_, beams_, max_length_;
  LogitsRules rules_;
  Value length_penalty_;
  int64_t pad_token_;
  bool stops_early_, keeps_scores_, keeps_cross_scores_;
  Value chosen_heads_;  // optional: pairs of a layer and a head
};

// Only WhisperBeamSearch names the tokens that the rules for timestamps need.
void add_timestamp_rules(NodeContext& node, ModelType type, LogitsRules& rules) {
  const auto token = [&](std::string_view name) { return node.integer(name, -1); };
  rules.whisper = {token("decoder_start_token_id"), token("translate_token_id"),
                   token("transcribe_token_id"),    token("start_of_lm_token_id"),
                   token("no_timestamps_token_id"), token("beginning_timestamp_token_id")};
  if (!node.has_input(11) || type != ModelType::Whisper) return;
  if (rules.whisper.first_timestamp >= 0) {
    rules.uses_timestamps = equal(node.scalar_input(11), 1.0);
  } else {
    node.builder().require(1 - is_equal(node.dim(node.input(11)), 1),
                           "logits_processor 1 needs beginning_timestamp_token_id");
  }
}

// For each sample, the probability of one token after the prompt.
Value no_speech_probabilities(NodeContext& node, const DecodingGraphs& graphs, const Dim& beams) {
  const Value logits = slice(graphs.first().logits, 0, 0, graphs.samples(), beams);
  const int64_t token = node.integer("no_speech_token_id", -1);
  node.builder().require(min(is_at_most(0, token), is_less(token, logits.dim(1))),
                         "no_speech_token_id is {}, but the vocabulary has {} tokens", {{token}, {logits.dim(1)}});
  return flat(gather(softmax(logits), 1, node.builder().size(token)));
}

Values beam_search(NodeContext& node) {
  // Naming the outputs is enough.
  node.ignore("decoder_output_cross_qk");
  node.ignore("no_speech_token_id");
  const Dim beams = positive_input(node, 3, "num_beams");
  const Dim returned = positive_input(node, 4, "num_return_sequences");
  node.builder().require(is_at_most(returned, beams), "num_return_sequences is {}, but num_beams is only {}",
                         {{returned}, {beams}});
  const DecodingGraphs graphs(node, beams, node.optional_input(9), node.optional_input(10));
  node.builder().require(is_less(1, graphs.first().logits.dim(1)), "a beam search needs at least two tokens");
  const Dim max_length = max_length_after(node, graphs.prompts());
  LogitsRules rules = common_rules(node, graphs, beams, 6);
  rules.temperature = optional_scalar(node, 14);
  add_timestamp_rules(node, graphs.type(), rules);
  if (node.has_input(13)) {
    const Value forced = expect_shape(node.input(13), {graphs.samples(), node.input(13, 2).dim(1)},
                                      "extra_decoding_ids has shape {}, but needs {}");
    rules.forced_tokens = repeat_each(cast(forced, DType::I64), 0, beams);
  }

  const BeamSearch search(node, graphs.samples(), beams, max_length, rules);
  const SearchState last =
      search.finish(node.scope(), run_search(node, graphs, max_length, search.start(graphs.prompts()), search));
  const DType real = node.has_input(5) ? node.input(5).dtype() : node.has_input(6) ? node.input(6).dtype() : DType::F32;
  return {slice(last.own[BeamSearch::kFinished], 1, 0, returned),
          cast(slice(last.own[BeamSearch::kFinishedScores], 1, 0, returned), real),
          last.scores ? cast(pad_zeros(last.scores, 0, 0, max_length - graphs.prompts().dim(1)), real) : Value(),
          last.cross_scores ? cast(search.cross_scores_of(last, returned), DType::F32) : Value(),
          node.wants_output(4) ? cast(no_speech_probabilities(node, graphs, beams), real) : Value()};
}

}  // namespace

Operators search_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"com.microsoft.BeamSearch", beam_search},
      {"com.microsoft.GreedySearch", greedy_search},
      {"com.microsoft.WhisperBeamSearch", beam_search},
  });
  return kRows;
}

}  // namespace keel::onnx
