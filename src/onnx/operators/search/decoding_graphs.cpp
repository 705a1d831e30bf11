#include "onnx/operators/search/decoding_graphs.h"

#include <algorithm>
#include <array>

#include "ir/composite.h"
#include "onnx/operators/attention/search_caches.h"

namespace keel::onnx {
namespace {

// Every other input of a decoder, after its first, is a cache.
constexpr auto kNamedDecoderInputs = std::to_array<std::string_view>(
    {"position_ids", "attention_mask", "encoder_input_ids", "encoder_attention_mask", "encoder_hidden_states",
     "past_sequence_length", "beam_width", "cache_indirection"});

std::vector<const Declaration*> cache_inputs(const GraphProto& decoder) {
  std::vector<const Declaration*> caches;
  for (size_t i = 1; i < decoder.inputs.size(); ++i) {
    if (std::ranges::find(kNamedDecoderInputs, decoder.inputs[i].name) == kNamedDecoderInputs.end())
      caches.push_back(&decoder.inputs[i]);
  }
  return caches;
}

// Whether the last `count` caches go only to the operators that look behind a SharedByBeams, or need no elements.
bool can_share_last_caches(const GraphProto& decoder, size_t count) {
  const std::vector<const Declaration*> caches = cache_inputs(decoder);
  const auto is_shared = [&](std::string_view name) {
    return std::ranges::any_of(std::span(caches).last(count),
                               [&](const Declaration* cache) { return cache->name == name; });
  };
  return std::ranges::all_of(decoder.nodes, [&](const NodeProto& node) {
    return node.op_type == "Shape" || node.op_type.ends_with("MultiHeadAttention") ||
           std::ranges::none_of(node.inputs, is_shared);
  });
}

// Each row names itself at every position.
Value own_beams(Builder& builder, const Dim& samples, const Dim& beams, const Dim& length) {
  return broadcast(along_axis(cast(builder.iota(beams), DType::I32), 1, 3), {samples, beams, length});
}

// -1 if it is not declared.
int64_t declared_size(const Declaration& value, size_t axis) {
  return value.shape && axis < value.shape->size() ? (*value.shape)[axis].size : -1;
}

Values lower_graph(Scope& parent, const GraphProto& graph, const Values& inputs) {
  check_input_count(graph.inputs.size(), inputs.size());
  Items items;
  for (const Value& input : inputs) {
    const int64_t declared = graph.inputs[items.size()].element_type;
    items.emplace_back(declared != 0 ? cast(input, element_type(declared)) : input);
  }
  Values outputs;
  for (const Item& output : Scope(parent.state(), parent.builder(), &parent).lower(graph, items))
    outputs.push_back(output.tensor());
  if (outputs.empty()) fail(ErrorCode::InvalidModel, "one of its graphs has no outputs");
  return outputs;
}

Value token_matrix(Value tokens) {
  if (tokens.rank() != 2 || !is_integer(tokens.dtype()))
    fail(ErrorCode::InvalidModel, "tokens and masks must be matrices of integers, not {}", tokens.type());
  tokens.builder().require(is_less(0, tokens.size()), "the prompts of shape {} are empty", {tokens.shape()});
  return cast(tokens, DType::I64);
}

Value mask_for(Value tokens, Value mask) {
  return expect_shape(token_matrix(mask), tokens.shape(), "attention_mask has shape {}, but input_ids has {}");
}

// How many tokens of each prompt are not padding, up to and with each position.
Value counts_of_real_tokens(Value tokens, int64_t pad_token) {
  const Value is_real = with_unit_axis(1.0 - cast(equal(tokens, static_cast<double>(pad_token)), DType::I64), 2);
  return reshape(tokens.builder().add(op::CumSum{}, {is_real}, is_real.type()), tokens.shape());
}

ModelType model_type_of(NodeContext& node) {
  const int64_t type = node.integer("model_type", 0);
  if (type < 0 || type > 2) fail(ErrorCode::Unsupported, "model_type {} is not supported", type);
  return static_cast<ModelType>(type);
}

}  // namespace

DecodingGraphs::DecodingGraphs(NodeContext& node, const Dim& beams, Value mask, Value decoder_prompt)
    : type_(model_type_of(node)),
      decoder_(node.required<GraphAttribute>("decoder")),
      vocabulary_(node.integer("vocab_size", -1)),
      pad_token_(node.required<int64_t>("pad_token_id")),
      beams_(beams) {
  if (cache_inputs(*decoder_).empty()) fail(ErrorCode::InvalidModel, "its decoder takes no cache");
  if (decoder_prompt && type_ != ModelType::Whisper)
    fail(ErrorCode::Unsupported, "decoder_input_ids is supported only for Whisper");
  if (mask && type_ == ModelType::Whisper) fail(ErrorCode::Unsupported, "attention_mask is not supported for Whisper");
  type_ == ModelType::Gpt ? start_decoder_only(node, mask) : start_with_encoder(node, mask, decoder_prompt);
  // The prompts are not empty. Saying so lets the decoder's reshapes rule out a size of 0.
  samples_ = max(prompts_.dim(0), 1);
  // All the beams of a sample are alike so far, so the prompt ran once for them.
  const auto name_samples = [&](Value& x, int axis) {
    x = expect_shape(x, with_dim(x.shape(), axis, samples_), "a state has shape {}, but needs {}");
  };
  const auto give_each_beam = [&](Value& x, int axis) {
    name_samples(x, axis);
    x = repeat_each(x, axis, beams);
  };
  give_each_beam(prompts_, 0);
  give_each_beam(first_.logits, 0);
  for (Value& cache : first_.caches.parts) give_each_beam(cache, row_axis());
  shares_cross_caches_ = can_share_last_caches(*decoder_, cross_caches_.size());
  for (Value& cache : cross_caches_) shares_cross_caches_ ? name_samples(cache, 0) : give_each_beam(cache, 0);
  for (auto& [name, value] : context_) give_each_beam(value, 0);
}

void DecodingGraphs::start_decoder_only(NodeContext& node, Value mask) {
  node.ignore("decoder_start_token_id");
  prompts_ = token_matrix(node.input(0));
  const Value is_padding = equal(prompts_, static_cast<double>(pad_token_));
  const Value counts = counts_of_real_tokens(prompts_, pad_token_);
  mask = mask ? mask_for(prompts_, mask) : 1.0 - cast(is_padding, DType::I64);
  const GraphAttribute graph = node.find<GraphAttribute>("init_decoder").value_or(decoder_);
  first_ = decode(
      node.scope(), *graph,
      {{"input_ids", prompts_}, {"position_ids", where(is_padding, 0.0, counts - 1.0)}, {"attention_mask", mask}},
      empty_caches(node.builder(), *graph, prompts_.dim(0)), 0, 1);
  context_ = {{"position_ids", slice(counts, 1, counts.dim(1) - 1, 1)}, {"attention_mask", mask}};
}

void DecodingGraphs::start_with_encoder(NodeContext& node, Value mask, Value decoder_prompt) {
  const auto encoder = node.required<GraphAttribute>("encoder");
  const Dim samples = node.input(0, 2).dim(0);
  const int64_t start_token = node.integer("decoder_start_token_id", -1);
  if (!decoder_prompt && start_token < 0) fail(ErrorCode::InvalidModel, "decoder_start_token_id is missing");
  prompts_ = token_matrix(decoder_prompt ? decoder_prompt : broadcast(node.builder().size(start_token), {samples, 1}));
  prompts_ =
      expect_shape(prompts_, {samples, prompts_.dim(1)}, "decoder_input_ids has shape {}, but the input needs {}");
  takes_whole_sequences_ = declared_size(decoder_->inputs[0], 1) != 1;

  Values inputs{node.input(0)};
  if (type_ == ModelType::T5) {
    const Value tokens = token_matrix(node.input(0));
    // Only padding on the left is hidden, since a tokeniser may end a text with the same token.
    inputs.push_back(mask ? mask_for(tokens, mask) : minimum(counts_of_real_tokens(tokens, pad_token_), 1.0));
    context_ = {{"encoder_input_ids", tokens}, {"encoder_attention_mask", inputs[1]}};
  }
  if (encoder->inputs.size() > inputs.size()) inputs.push_back(prompts_);
  const Values outputs = lower_graph(node.scope(), *encoder, inputs);

  // An encoder gives only the cross-attention caches, or runs the decoder over its prompt too.
  const bool decodes = encoder->outputs[0].name == "logits";
  const auto count = std::ssize(cache_inputs(*decoder_)) / 2;
  const int64_t wanted = decodes ? 2 + (2 * count) : count;
  if (count == 0 || std::ssize(outputs) != wanted)
    fail(ErrorCode::InvalidModel, "its encoder has {} outputs, but its decoder needs {}", outputs.size(), wanted);
  const auto by_sample = [&](Value x) {
    if (x.rank() < 3) fail(ErrorCode::InvalidModel, "its encoder cannot give the state {}", x.type());
    return expect_shape(x, with_dim(x.shape(), 0, samples), "its encoder gives the shape {}, but the input needs {}");
  };
  std::ranges::transform(std::span(outputs).last(count), std::back_inserter(cross_caches_), by_sample);
  if (decodes) {
    context_["encoder_hidden_states"] = by_sample(outputs[1]);
    first_.logits = last_logits(outputs[0], samples);
    std::ranges::transform(std::span(outputs).subspan(2, count), std::back_inserter(first_.caches.parts), by_sample);
    return;
  }
  NamedValues named = context_;
  named["input_ids"] = prompts_;
  first_ = decode(node.scope(), *decoder_, named, empty_caches(node.builder(), *decoder_, samples), 0, 1);
}

SelfCaches DecodingGraphs::empty_caches(Builder& builder, const GraphProto& graph, const Dim& rows) const {
  const std::vector<const Declaration*> declared = cache_inputs(graph);
  Values caches;
  for (size_t i = 0; i + cross_caches_.size() < declared.size() && i + 1 < graph.outputs.size(); ++i) {
    const auto size = [&](size_t axis) {
      const int64_t found = std::max(declared_size(*declared[i], axis), declared_size(graph.outputs[i + 1], axis));
      if (found < 0) fail(ErrorCode::InvalidModel, "the cache \"{}\" does not declare its heads", declared[i]->name);
      return found;
    };
    const Shape shape =
        type_ == ModelType::Gpt ? Shape{2, rows, size(2), 0, size(4)} : Shape{rows, size(1), 0, size(3)};
    caches.push_back(blank(builder, {element_type(declared[i]->element_type), shape}));
  }
  return {caches};
}

bool DecodingGraphs::can_be_buffer(Value cache) const {
  return type_ == ModelType::Gpt ? cache.rank() == 5 && cache.dim(0) == 2 : cache.rank() == 4;
}

SelfCaches DecodingGraphs::first_buffers(const Dim& max_length, bool has_beams) const {
  SelfCaches caches = first_.caches;
  if (takes_whole_sequences_ || !std::ranges::all_of(caches.parts, [&](Value x) { return can_be_buffer(x); }))
    return caches;
  for (Value& cache : caches.parts) {
    cache = expect_shape(cache, with_dim(cache.shape(), cache.rank() - 2, prompts_.dim(1)),
                         "a cache has shape {}, but the prompts need {}");
  }
  return {caches.parts, true, has_beams ? own_beams(prompts_.builder(), samples_, beams_, max_length) : Value()};
}

void DecodingGraphs::unify_lengths(Value& sequences, SelfCaches& caches) const {
  const Dim rows = caches.parts[0].dim(-2);
  for (Value& cache : caches.parts)
    cache = expect_shape(cache, with_dim(cache.shape(), cache.rank() - 2, rows), "a cache has shape {}, but needs {}");
  if (takes_whole_sequences_) return;
  const Dim length = caches.are_buffers ? max(sequences.dim(1) - 1, 0) : rows;
  sequences =
      expect_shape(sequences, {sequences.dim(0), length + 1}, "the sequences have shape {}, but their caches need {}");
}

Prediction DecodingGraphs::next(Scope& scope, Value sequences, SelfCaches caches, Value parents) const {
  Builder& builder = scope.builder();
  const Dim length = sequences.dim(1);
  const Dim past = caches.are_buffers ? length - 1 : caches.parts[0].dim(-2);
  if (const Value table = caches.beams) {
    const Dim width = table.dim(2);
    const Value inherited = reshape(take(reshape(table, {parents.dim(0), width}), 0, parents), table.shape());
    caches.beams =
        where(less(builder.iota(width), builder.size(past)), inherited, own_beams(builder, samples_, beams_, width));
  } else if (parents) {
    for (Value& cache : caches.parts) cache = take(cache, row_axis(), parents);
  }
  NamedValues named = context_;
  named["input_ids"] = takes_whole_sequences_ ? sequences : slice(sequences, 1, length - 1, 1);
  if (type_ == ModelType::Gpt) {
    named["position_ids"] = scope.capture(named["position_ids"]) + builder.size(length - prompts_.dim(1) - 1);
    named["attention_mask"] = pad(scope.capture(named["attention_mask"]), 1, 0, length, builder.size(1));
  }
  return decode(scope, *decoder_, named, caches, past, beams_);
}

// A decoder that takes buffers sees ones with just enough room, in which each beam finds all its own positions.
Prediction DecodingGraphs::decode(Scope& scope, const GraphProto& graph, NamedValues named, const SelfCaches& caches,
                                  const Dim& past, const Dim& beams) const {
  const std::vector<const Declaration*> declared = cache_inputs(graph);
  const size_t count = caches.parts.size();
  if (count == 0 || declared.size() != count + cross_caches_.size())
    fail(ErrorCode::InvalidModel, "its decoder takes {} caches, but there are {}", declared.size(),
         count + cross_caches_.size());
  Builder& builder = scope.builder();
  const Value tokens = named["input_ids"];
  const Dim rows = tokens.dim(0);
  const Dim length = past + tokens.dim(1);
  named["past_sequence_length"] = builder.sizes({past}, {1}, DType::I32);
  named["beam_width"] = builder.sizes({beams}, {1}, DType::I32);
  named["cache_indirection"] =
      own_beams(builder, exact_div(rows, beams).value_or(floor_div(rows, beams)), beams, length);
  const bool takes_buffers =
      std::ranges::find(graph.inputs, "past_sequence_length", &Declaration::name) != graph.inputs.end();

  Values states;
  for (Value cache : caches.parts) {
    if (const int64_t type = declared[states.size()]->element_type; type != 0) cache = cast(cache, element_type(type));
    if (can_be_buffer(cache) && (caches.are_buffers || takes_buffers)) {
      cache = BufferedCache::of(cache, caches.beams, past, takes_buffers ? length : past);
    } else if (takes_buffers) {
      cache = pad_zeros(cache, cache.rank() - 2, 0, length);
    }
    states.push_back(cache);
  }
  for (const Value& cache : cross_caches_)
    states.push_back(shares_cross_caches_ ? SharedByBeams::of(scope.capture(cache), beams) : cache);
  Values inputs{tokens};
  auto state = states.begin();
  for (const Declaration& input : std::span(graph.inputs).subspan(1)) {
    const bool is_named = std::ranges::find(kNamedDecoderInputs, input.name) != kNamedDecoderInputs.end();
    const Value value = is_named ? named[input.name] : *state++;
    if (!value)
      fail(ErrorCode::Unsupported, "this type of model has no value for its decoder's input \"{}\"", input.name);
    inputs.push_back(scope.capture(value));
  }
  const Values outputs = lower_graph(scope, graph, inputs);
  if (outputs.size() <= count)
    fail(ErrorCode::InvalidModel, "its decoder has {} outputs for {} caches", outputs.size(), count);
  Prediction prediction{
      last_logits(outputs[0], rows), caches, {outputs.begin() + 1 + std::ssize(caches.parts), outputs.end()}};
  for (size_t i = 0; i < count; ++i) {
    const Value present = outputs[1 + i];
    const auto* buffered = kind_of<BufferedCache>(present);
    if (caches.are_buffers && (buffered == nullptr || buffered->length() != length)) throw NeedsExactCaches();
    Value& cache = prediction.caches.parts[i];
    const Value given = caches.are_buffers ? present.operand(BufferedCache::kBuffer) : present;
    cache = expect_shape(given, with_dim(cache.shape(), cache.rank() - 2, caches.are_buffers ? given.dim(-2) : length),
                         "its decoder gives a cache of shape {}, but should give {}");
  }
  return prediction;
}

Value DecodingGraphs::last_logits(Value logits, const Dim& rows) const {
  if (logits.rank() != 3) fail(ErrorCode::InvalidModel, "the logits need 3 axes, but are {}", logits.type());
  const Dim tokens = vocabulary_ > 0 ? vocabulary_ : logits.dim(2);
  logits.builder().require(min(is_less(0, logits.dim(1)), is_at_most(tokens, logits.dim(2))),
                           "the logits of shape {} do not cover a vocabulary of {}", {logits.shape(), {tokens}});
  const Value last = slice(slice(logits, 1, logits.dim(1) - 1, 1), 2, 0, tokens);
  return cast(reshape(expect_shape(last, {rows, 1, tokens}, "the logits have shape {}, but need {}"), {rows, tokens}),
              DType::F32);
}

}  // namespace keel::onnx
