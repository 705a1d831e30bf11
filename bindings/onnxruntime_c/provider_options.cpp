#include "onnxruntime_c/provider_options.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <string_view>

#include "base/text.h"
#include "onnxruntime_c/table.h"
#include "os/library.h"

namespace keel::compat {
namespace {

constexpr std::array<const char*, 3> kProviderNames{"CPUExecutionProvider", "CUDAExecutionProvider",
                                                    "TensorrtExecutionProvider"};

// These steer parts of ONNX Runtime that KeelRT does not have, or ask for what it always does.
constexpr auto kMootOptions = std::to_array<std::string_view>(
    {"arena_extend_strategy", "cudnn_*", "do_copy_in_default_stream", "enable_cuda_graph", "has_user_compute_stream",
     "prefer_nhwc", "trt_context_memory_sharing_enable", "trt_cuda_graph_enable", "trt_force_sequential_engine_build",
     "trt_max_partition_iterations", "trt_min_subgraph_size", "tunable_op_*", "use_arena"});

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find_first_of(separators, start);
    parts.push_back(trimmed(text.substr(start, end - start)));
  }
  return parts;
}

template <class T>
std::optional<T> whole_number(std::string_view text) {
  T number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-')) return std::nullopt;
  return number;
}

// Hands out each option once, so that those that nobody asked for remain.
class Reader {
 public:
  explicit Reader(Entries entries) : unread_(std::move(entries)) {}

  std::string text(const std::string& key) {
    const auto entry = unread_.extract(key);
    return entry ? entry.mapped() : "";
  }

  template <class T>
  std::optional<T> number(const std::string& key) {
    const std::string value = text(key);
    const std::optional<T> number = whole_number<T>(trimmed(value));
    if (!number && !value.empty()) refuse(ORT_INVALID_ARGUMENT, "{} is \"{}\", not a number from 0 up", key, value);
    return number;
  }

  bool flag(const std::string& key, bool otherwise = false) {
    const std::string value = text(key);
    const std::string word = lower_case(trimmed(value));
    if (word == "1" || word == "true") return true;
    if (word == "0" || word == "false") return false;
    if (!word.empty()) refuse(ORT_INVALID_ARGUMENT, "{} is \"{}\", not 1, 0, true or false", key, value);
    return otherwise;
  }

  [[nodiscard]] std::vector<std::string> ignored() const {
    std::vector<std::string> keys;
    for (const auto& [key, value] : unread_) {
      const bool is_off = value.empty() || value == "0" || lower_case(value) == "false";
      const auto matches = [&](std::string_view pattern) { return matches_pattern(key, pattern); };
      if (!is_off && std::ranges::none_of(kMootOptions, matches)) keys.push_back(key);
    }
    return keys;
  }

 private:
  Entries unread_;
};

// "image:1x3x224x224,mask:1x128". An input that is named again begins its next profile.
using NamedShapes = std::map<std::pair<int, std::string>, std::vector<int64_t>>;

NamedShapes read_shapes(Reader& reader, const std::string& key) {
  const std::string text = reader.text(key);
  NamedShapes shapes;
  for (const std::string_view item : split(text, ",")) {
    if (item.empty()) continue;
    const size_t colon = item.rfind(':');
    std::vector<int64_t> shape;
    for (const std::string_view size : split(item.substr(colon + 1), "xX")) {
      if (!item.ends_with(':')) shape.push_back(whole_number<int64_t>(size).value_or(-1));
    }
    if (colon == std::string_view::npos || std::ranges::count(shape, -1) != 0 || shape.size() > KEELRT_MAX_RANK) {
      refuse(ORT_INVALID_ARGUMENT, "{} holds \"{}\", which is not a name and a shape such as input:1x3x224x224", key,
             item);
    }
    std::string_view name = trimmed(item.substr(0, colon));
    if (name.size() > 1 && name.starts_with('\'') && name.ends_with('\'')) name = name.substr(1, name.size() - 2);
    std::pair place{0, std::string(name)};
    while (shapes.contains(place)) ++place.first;
    shapes[place] = std::move(shape);
  }
  return shapes;
}

std::vector<ProfileShapes> read_profiles(Reader& reader, bool is_final) {
  const NamedShapes min = read_shapes(reader, "trt_profile_min_shapes");
  const NamedShapes opt = read_shapes(reader, "trt_profile_opt_shapes");
  const NamedShapes max = read_shapes(reader, "trt_profile_max_shapes");
  if (!is_final) return {};
  const auto agree = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.size() == b.second.size();
  };
  if (!std::ranges::equal(min, opt, agree) || !std::ranges::equal(max, opt, agree)) {
    refuse(ORT_INVALID_ARGUMENT,
           "trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes must name the same inputs, with "
           "the same ranks");
  }
  std::vector<ProfileShapes> profiles;
  for (const auto& [place, shape] : opt)
    profiles.push_back({place.second, place.first, min.at(place), shape, max.at(place)});
  return profiles;
}

void read_tensorrt(Reader& reader, ProviderChoice& choice, bool is_final) {
  if (reader.flag("trt_bf16_enable")) choice.half_precision = "bf16";
  if (reader.flag("trt_fp16_enable")) choice.half_precision = "fp16";
  choice.shapes = read_profiles(reader, is_final);
  choice.level = reader.number<int>("trt_builder_optimization_level");
  if (const auto limit = reader.number<uint64_t>("trt_max_workspace_size").value_or(0); limit != 0) {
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
  refuse(ORT_NOT_IMPLEMENTED, "KeelRT has no provider \"{}\"; it has {}", name, joined(kProviderNames, ", "));
}

ProviderChoice read_provider(Provider provider, const Entries& entries, bool is_final) {
  Reader reader(entries);
  ProviderChoice choice{.provider = provider};
  if (provider != Provider::Cpu) {
    choice.device_id = reader.number<int>("device_id").value_or(0);
    choice.use_tf32 = reader.flag("use_tf32", true) && os::environment_variable("NVIDIA_TF32_OVERRIDE") != "0";
    choice.stream = reinterpret_cast<void*>(reader.number<uintptr_t>("user_compute_stream").value_or(0));
    choice.gpu_memory_limit = reader.number<size_t>("gpu_mem_limit").value_or(0);
  }
  if (provider == Provider::TensorRt) read_tensorrt(reader, choice, is_final);
  choice.ignored = reader.ignored();
  return choice;
}

}  // namespace keel::compat
