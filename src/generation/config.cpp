#include "generation/config.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/unicode.h"
#include "os/file_copy.h"

namespace keel::generation {
namespace {

using Json = nlohmann::json;

constexpr int64_t kMostLayers = 4096;
constexpr int64_t kGreatestCount = std::numeric_limits<int32_t>::max();

// Values by their JSON pointers. A null is an absent value.
class ConfigFields {
 public:
  explicit ConfigFields(Json root) : root_(std::move(root)) {}

  [[nodiscard]] Json at(const std::string& key) const {
    const Json::json_pointer pointer(key);
    return root_.contains(pointer) ? root_.at(pointer) : Json();
  }

  template <class T>
  [[nodiscard]] T get(const std::string& key, const T& fallback) const {
    const Json value = at(key);
    try {
      return value.is_null() ? fallback : value.get<T>();
    } catch (const Json::exception&) {
      fail(ErrorCode::InvalidModel, "{} has the wrong type: it is {}", key, value.type_name());
    }
  }

  // Without a fallback the value is required.
  [[nodiscard]] int64_t count(const std::string& key, int64_t least, int64_t greatest,
                              std::optional<int64_t> fallback = std::nullopt) const {
    const Json value = at(key);
    if (value.is_null() && fallback) return *fallback;
    if (value.is_null()) fail(ErrorCode::InvalidModel, "{} is missing", key);
    if (!value.is_number_integer() || value < least || value > greatest)
      fail(ErrorCode::InvalidModel, "{} must be a whole number from {} to {}", key, least, greatest);
    return value.get<int64_t>();
  }

 private:
  Json root_;
};

void refuse_other_searches(const ConfigFields& fields) {
  if (!fields.at("/model/encoder").is_null())
    fail(ErrorCode::Unsupported, "the model has an encoder, and KeelRT's own loop runs only decoders");
  for (const auto& [name, plain] : {std::pair{"num_beams", 1}, {"no_repeat_ngram_size", 0}, {"min_length", 0}}) {
    const std::string key = formatted("/search/{}", name);
    if (const int64_t value = fields.count(key, 0, kGreatestCount, plain); value > plain)
      fail(ErrorCode::Unsupported, "{} is {}, but KeelRT's own loop has no such search; set it to {}", key, value,
           plain);
  }
}

std::vector<int64_t> end_tokens_of(const ConfigFields& fields) {
  const std::string key = "/model/eos_token_id";
  const Json given = fields.at(key);
  if (given.is_null()) return {};
  if (!given.is_array()) return {fields.count(key, 0, kGreatestCount)};
  std::vector<int64_t> tokens;
  for (size_t i = 0; i < given.size(); ++i)
    tokens.push_back(fields.count(formatted("{}/{}", key, i), 0, kGreatestCount));
  return tokens;
}

// Each past_NAME_names among the inputs has a present_NAME_names among the outputs.
std::vector<StateNames> states_of(const ConfigFields& fields) {
  const auto named = [&](const std::string& state, const std::string& past, const std::string& present, bool grows) {
    return StateNames{fields.get("/model/decoder/inputs/past_" + state + "_names", past),
                      fields.get("/model/decoder/outputs/present_" + state + "_names", present), grows};
  };
  return {named("key", "past_key_values.%d.key", "present.%d.key", true),
          named("value", "past_key_values.%d.value", "present.%d.value", true),
          named("conv", "past_key_values.%d.conv_state", "present.%d.conv_state", false),
          named("recurrent", "past_key_values.%d.recurrent_state", "present.%d.recurrent_state", false)};
}

// The configuration does not give the length at which LongRoPE changes tables, so onnxruntime-genai goes by the type.
int64_t longest_short_sequence_of(const ConfigFields& fields) {
  const auto type = fields.get<std::string>("/model/type", "");
  if (type == "phi3" || type == "phimoe") return 4096;
  return type == "phi3small" ? 8192 : kGreatestCount;
}

// -1 stands for none.
int64_t seed_of(const ConfigFields& fields) {
  return fields.count("/search/random_seed", -1, std::numeric_limits<int64_t>::max(), -1);
}

KeelrtSampling sampling_of(const ConfigFields& fields) {
  return {.struct_size = sizeof(KeelrtSampling),
          .repetition_penalty = fields.get("/search/repetition_penalty", 1.0F),
          .temperature = fields.get("/search/do_sample", false) ? fields.get("/search/temperature", 1.0F) : 0,
          .top_k = static_cast<int32_t>(fields.count("/search/top_k", 0, kGreatestCount, 0)),
          .top_p = fields.get("/search/top_p", 1.0F),
          .seed = static_cast<uint64_t>(std::max<int64_t>(seed_of(fields), 0))};
}

}  // namespace

Config parse_config(std::string_view bytes) {
  // Copying a value recurses as deeply as it is nested.
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    constexpr int kDeepest = 64;
    if (depth > kDeepest) fail(ErrorCode::InvalidModel, "it is nested more than {} deep", kDeepest);
    return true;
  };
  Json root;
  try {
    root = Json::parse(decode_text(bytes), limit_depth);
  } catch (const Json::exception& error) {
    fail(ErrorCode::InvalidModel, "it is not JSON: {}", error.what());
  }
  const ConfigFields fields(std::move(root));
  refuse_other_searches(fields);
  const auto name = [&](const char* side, const std::string& key) {
    return fields.get(formatted("/model/decoder/{}/{}", side, key), key);
  };
  const auto file = fields.get<std::string>("/model/decoder/filename", "model.onnx");
  const int64_t context = fields.count("/model/context_length", 1, kGreatestCount);
  const int64_t max_length = fields.count("/search/max_length", 0, kGreatestCount, 0);
  return {.model = std::u8string(file.begin(), file.end()),
          .vocabulary = fields.count("/model/vocab_size", 1, kGreatestCount),
          .max_length = max_length > 0 ? std::min(max_length, context) : context,
          .layers = fields.count("/model/decoder/num_hidden_layers", 0, kMostLayers),
          .kv_heads = fields.count("/model/decoder/num_key_value_heads", 1, kGreatestCount, 0),
          .head_size = fields.count("/model/decoder/head_size", 1, kGreatestCount, 0),
          .window = fields.count("/model/decoder/sliding_window/window_size", 0, kGreatestCount, 0),
          .longest_short_sequence = longest_short_sequence_of(fields),
          .end_tokens = end_tokens_of(fields),
          .input_ids = name("inputs", "input_ids"),
          .attention_mask = name("inputs", "attention_mask"),
          .position_ids = name("inputs", "position_ids"),
          .logits = name("outputs", "logits"),
          .states = states_of(fields),
          .has_spare_rows = fields.get("/search/past_present_share_buffer", false),
          .sampling = sampling_of(fields),
          .has_seed = seed_of(fields) >= 0};
}

Config read_config(const std::filesystem::path& folder) {
  constexpr const char* kName = "genai_config.json";
  try {
    Config config = parse_config(os::copy_of_file(folder / kName).bytes);
    config.model = folder / config.model;
    return config;
  } catch (const Error& error) {
    throw Error(error.code(), formatted("{}: {}", kName, error.what()));
  }
}

}  // namespace keel::generation
