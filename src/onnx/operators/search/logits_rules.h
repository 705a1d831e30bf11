// The logits processors of ONNX Runtime's search operators, which penalise or forbid tokens.
#pragma once

#include <optional>

#include "onnx/import/node_context.h"

namespace keel::onnx {

// Whisper's special tokens. Every token from `first_timestamp` on is a timestamp.
struct WhisperTokens {
  int64_t start = 0, translate = 0, transcribe = 0, start_of_lm = 0, no_timestamps = 0, first_timestamp = 0;
};

// Any value may be absent. Those without a shape are scalars.
struct LogitsRules {
  int64_t end_token = 0;
  Dim prompt_length;
  int64_t no_repeat_ngram_size = 0;
  Value min_length, repetition_penalty, temperature;
  Value vocab_mask;         // [token]
  Value prefix_vocab_mask;  // [row, token]; only up to the first step after the forced tokens
  Value forced_tokens;      // I64 [row, step], for the first steps; one outside the vocabulary forces nothing
  Value uses_timestamps;    // a Bool
  WhisperTokens whisper;

  // `scores` are F32 [row, token], and `sequences` are I64 [row, position]. A forbidden token gets the lowest float.
  Value apply(Scope& scope, Value scores, Value sequences) const;
};

}  // namespace keel::onnx
