// The graphs inside ONNX Runtime's search operators, as a model that gives the logits of each sequence's next token.
// It feeds them by the names and the order that ONNX Runtime requires of GPT, T5 and Whisper models.
#pragma once

#include <cstdint>
#include <exception>
#include <map>

#include "onnx/operators/control/nested.h"

namespace keel::onnx {

// In the order of the attribute model_type.
enum class ModelType : std::uint8_t { Gpt, T5, Whisper };

// The self-attention caches. A row is one beam of one sample, and the positions lie along the last axis but one.
struct SelfCaches {
  Values parts;
  // Whether they have spare room, and are updated in place. Otherwise they hold exactly the positions
  // so far, and each step copies them.
  bool are_buffers = false;
  Value beams;  // for the buffers of a beam search; see BufferedCache
};

struct Prediction {
  Value logits;  // F32 [row, token]
  SelfCaches caches;
  Values cross_scores;  // what the decoder gives after its caches: [row, head, 1, frame] for each layer
};

// Thrown where a decoder was given buffers, but does not update them with one of the attention operators.
struct NeedsExactCaches : std::exception {};

class DecodingGraphs {
 public:
  // Lowers the run over the prompt. `mask` and `decoder_prompt` may be absent.
  DecodingGraphs(NodeContext& node, const Dim& beams, Value mask, Value decoder_prompt);

  [[nodiscard]] ModelType type() const { return type_; }
  [[nodiscard]] const Dim& samples() const { return samples_; }
  // I64 [row, position]: what the sequences begin with.
  [[nodiscard]] Value prompts() const { return prompts_; }
  [[nodiscard]] const Prediction& first() const { return first_; }

  // The first caches as buffers, if the search allows that.
  [[nodiscard]] SelfCaches first_buffers(const Dim& max_length, bool has_beams) const;

  // A loop gives each carried size a symbol of its own. This names the lengths of the sequences and caches alike again.
  void unify_lengths(Value& sequences, SelfCaches& caches) const;
  // `caches` are those of the sequences without their last tokens, in the rows that `parents` names if it is present.
  Prediction next(Scope& scope, Value sequences, SelfCaches caches, Value parents) const;

 private:
  using NamedValues = std::map<std::string_view, Value>;

  void start_decoder_only(NodeContext& node, Value mask);
  void start_with_encoder(NodeContext& node, Value mask, Value decoder_prompt);
  [[nodiscard]] SelfCaches empty_caches(Builder& builder, const GraphProto& graph, const Dim& rows) const;
  Prediction decode(Scope& scope, const GraphProto& graph, NamedValues named, const SelfCaches& caches, const Dim& past,
                    const Dim& beams) const;
  [[nodiscard]] bool can_be_buffer(Value cache) const;
  [[nodiscard]] Value last_logits(Value logits, const Dim& rows) const;
  [[nodiscard]] int row_axis() const { return type_ == ModelType::Gpt ? 1 : 0; }

  ModelType type_;
  GraphAttribute decoder_;
  int64_t vocabulary_;  // not positive if the logits say it
  int64_t pad_token_;
  Dim samples_, beams_;
  bool takes_whole_sequences_ = false;
  Value prompts_;
  NamedValues context_;  // the decoder's inputs that come from the prompt or the encoder
  Values cross_caches_;
  bool shares_cross_caches_ = false;  // they hold each sample once, whatever its beams
  Prediction first_;
};

}  // namespace keel::onnx
