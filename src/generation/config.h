// What the generation loop needs of a folder's genai_config.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "keelrt/generate.h"

namespace keel::generation {

// The names of an input that holds state and of the output that updates it, with %d for the number of a layer.
struct StateNames {
  std::string past, present;
  bool grows = false;  // it is a KV cache, with a row for each token
};

struct Config {
  std::filesystem::path model;
  int64_t vocabulary = 0;
  int64_t max_length = 0;
  int64_t layers = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;  // of the layers with local attention, whose caches must hold that many rows
  // A longer sequence has other rotary tables, for all of its tokens.
  int64_t longest_short_sequence = 0;
  std::vector<int64_t> end_tokens;
  std::string input_ids, attention_mask, position_ids, logits;
  std::vector<StateNames> states;
  // Whether the model takes a cache that is longer than the sequence, and finds the length in use from the mask.
  bool has_spare_rows = false;
  KeelrtSampling sampling{};
  bool has_seed = false;
};

Config read_config(const std::filesystem::path& folder);

// For the bytes of that file. The model's path is relative.
Config parse_config(std::string_view bytes);

}  // namespace keel::generation
