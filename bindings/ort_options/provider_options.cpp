#include "ort_options/provider_options.h"

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <limits>
#include <string_view>

#include "base/error.h"
#include "base/named_shapes.h"
#include "base/scan.h"
#include "base/text.h"
#include "keelrt/keelrt.h"
#include "ort_options/option_table.h"
#include "os/library.h"

namespace keel::ort_options {
namespace {

constexpr std::array<const char*, 3> kProviderNames{"CPUExecutionProvider", "CUDAExecutionProvider",
                                                    "TensorrtExecutionProvider"};
constexpr int kHighestLevel = 5;

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lower_case(trimmed(text));
  if (word == "1" || word == "true") return true;
  if (word == "0" || word == "false") return false;
  return std::nullopt;
}

// Fills `listed` and `ignored`.
void sort_entries(const Entries& entries, Strictness strictness, ProviderChoice& choice) {
  const std::span<const Option> table = options_of(choice.provider);
  const char* provider = name_of(choice.provider);
  for (const Option& option : table) {
    if (option.listed_default != nullptr) choice.listed[std::string(option.name)] = option.listed_default;
  }
  for (const auto& [key, value] : entries) {
    const auto option = std::ranges::find(table, std::string_view(key), &Option::name);
    const bool is_known = option != table.end();
    const Treatment treatment = is_known ? option->treatment : Treatment::Ignored;
    const std::optional<bool> flag = parse_flag(value);
    const bool is_on = !value.empty() && flag.value_or(true);
    if (strictness == Strictness::Refuse) {
      if (!is_known) fail(ErrorCode::InvalidArgument, "{} has no option \"{}\"", provider, key);
      if (treatment == Treatment::Refused && is_on)
        fail(ErrorCode::Unsupported, "KeelRT refuses the option {} of {}: {}", key, provider, option->refusal);
    }
    if (is_on && (treatment == Treatment::Ignored || treatment == Treatment::Refused)) choice.ignored.push_back(key);
    if (value.empty() && choice.listed.contains(key)) continue;
    // ONNX Runtime lists flags as 1 and 0.
    choice.listed[key] = flag && treatment != Treatment::Value ? std::to_string(int{*flag}) : value;
  }
}

// An input's second shape belongs to the second profile.
using ShapesByInput = std::map<std::string, std::vector<std::vector<int64_t>>>;

// Reads a provider's listed options, each as its own kind of value.
class OptionReader {
 public:
  explicit OptionReader(const ProviderChoice& choice) : provider_(choice.provider), values_(&choice.listed) {}

  [[nodiscard]] std::string text(const std::string& key) const {
    const auto entry = values_->find(key);
    return entry != values_->end() ? entry->second : "";
  }

  [[nodiscard]] bool flag(const std::string& key) const {
    const std::optional<bool> value = parse_flag(text(key));
    if (!value) refuse(key, formatted("\"{}\" is not 1, 0, true or false", text(key)));
    return *value;
  }

  template <class T>
  [[nodiscard]] T count(const std::string& key, T most = std::numeric_limits<T>::max()) const {
    const std::string value = text(key);
    const std::optional<T> number = value.empty() ? T{0} : parse_count<T>(trimmed(value));
    if (!number || *number > most) refuse(key, formatted("\"{}\" is not a whole number from 0 to {}", value, most));
    return *number;
  }

  [[nodiscard]] ShapesByInput shapes(const std::string& key) const {
    ShapesByInput shapes;
    try {
      for (const std::string& item : list_items(text(key))) {
        auto [name, shape] = parse_named_shape(item);
        if (shape.size() > KEELRT_MAX_RANK)
          fail(ErrorCode::InvalidArgument, "\"{}\" has more than {} axes", item, int{KEELRT_MAX_RANK});
        shapes[name].push_back(std::move(shape));
      }
    } catch (const Error& error) {
      refuse(key, error.what());
    }
    return shapes;
  }

 private:
  [[noreturn]] void refuse(const std::string& key, const std::string& fault) const {
    fail(ErrorCode::InvalidArgument, "the option {} of {}: {}", key, name_of(provider_), fault);
  }

  Provider provider_;
  const Entries* values_;
};

std::vector<ProfileShapes> read_profiles(const OptionReader& reader, bool is_final) {
  const ShapesByInput min = reader.shapes("trt_profile_min_shapes");
  const ShapesByInput opt = reader.shapes("trt_profile_opt_shapes");
  const ShapesByInput max = reader.shapes("trt_profile_max_shapes");
  if (!is_final) return {};
  const auto agree = [](const auto& a, const auto& b) {
    return a.first == b.first && std::ranges::equal(a.second, b.second, {}, std::ranges::size, std::ranges::size);
  };
  if (!std::ranges::equal(min, opt, agree) || !std::ranges::equal(max, opt, agree)) {
    fail(ErrorCode::InvalidArgument,
         "trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes must name the same inputs, as many "
         "times and with the same ranks");
  }
  std::vector<ProfileShapes> profiles;
  for (const auto& [input, shapes] : opt) {
    for (size_t index = 0; index < shapes.size(); ++index)
      profiles.push_back({input, static_cast<int>(index), min.at(input)[index], shapes[index], max.at(input)[index]});
  }
  return profiles;
}

void read_gpu(const OptionReader& reader, ProviderChoice& choice) {
  choice.device_id = reader.count<int>("device_id");
  if (!reader.flag("use_tf32") || os::environment_variable("NVIDIA_TF32_OVERRIDE") == "0") choice.precision = "fp32";
  choice.stream = std::bit_cast<void*>(reader.count<uintptr_t>("user_compute_stream"));
  choice.listed["has_user_compute_stream"] = choice.stream != nullptr ? "1" : "0";
  // The largest size is ONNX Runtime's way to say that there is no limit.
  if (const auto limit = reader.count<size_t>("gpu_mem_limit"); limit != SIZE_MAX) choice.gpu_memory_limit = limit;
}

void read_tensorrt(const OptionReader& reader, ProviderChoice& choice, bool is_final) {
  if (reader.flag("trt_bf16_enable")) choice.precision = "bf16";
  if (reader.flag("trt_fp16_enable")) choice.precision = "fp16";
  choice.shapes = read_profiles(reader, is_final);
  choice.level = reader.count("trt_builder_optimization_level", kHighestLevel);
  if (const auto limit = reader.count<uint64_t>("trt_max_workspace_size"); limit != 0) {
    choice.workspace_limit = static_cast<int64_t>(std::min<uint64_t>(limit, INT64_MAX));
  }
  std::string engines = reader.text("trt_engine_cache_path");
  if (engines.empty()) engines = ".";
  std::filesystem::path timings = reader.text("trt_timing_cache_path");
  if (timings.empty()) timings = engines;
  if (reader.flag("trt_engine_cache_enable")) choice.engine_cache = engines;
  if (reader.flag("trt_timing_cache_enable")) choice.timing_cache = (timings / "keelrt.timing").string();
}

}  // namespace

const char* name_of(Provider provider) { return kProviderNames[static_cast<size_t>(provider)]; }

Provider provider_named(const std::string& name) {
  for (const Provider provider : {Provider::Cpu, Provider::Cuda, Provider::TensorRt}) {
    const std::string whole = lower_case(name_of(provider));
    if (whole == lower_case(name) || whole == lower_case(name) + "executionprovider") return provider;
  }
  fail(ErrorCode::Unsupported, "KeelRT has no provider \"{}\"; it has {}", name, joined(kProviderNames, ", "));
}

ProviderChoice read_provider(Provider provider, const Entries& entries, Strictness strictness, bool is_final) {
  ProviderChoice choice{.provider = provider};
  sort_entries(entries, strictness, choice);
  const OptionReader reader(choice);
  if (provider != Provider::Cpu) read_gpu(reader, choice);
  if (provider == Provider::TensorRt) read_tensorrt(reader, choice, is_final);
  return choice;
}

}  // namespace keel::ort_options
