#include "tools/server/models/config.h"

#include <algorithm>
#include <random>

#include "base/text.h"
#include "tools/kserve/elements.h"
#include "tools/kserve/message_json.h"
#include "tools/server/log.h"

namespace keelrt::server {
namespace {

using inference::ModelConfig;
using inference::ModelWarmup;

void refuse_what_is_not_offered(const ModelConfig& config) {
  const auto lacks = [](bool is_used, std::string_view feature) {
    if (is_used) refuse(Fault::Unsupported, "config.pbtxt uses {}, which KeelRT does not offer", feature);
  };
  const auto is_among = [](const std::string& name, std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, keel::lower_case(name)) > 0;
  };
  lacks(config.has_ensemble_scheduling() || config.platform() == "ensemble", "an ensemble (ensemble_scheduling)");
  lacks(config.has_sequence_batching(), "sequence_batching");
  lacks(!is_among(config.backend(), {"", "onnxruntime", "tensorrt", "keelrt"}),
        formatted("the backend \"{}\"", config.backend()));
  lacks(!is_among(config.platform(), {"", "onnxruntime_onnx", "tensorrt_plan"}),
        formatted("the platform \"{}\"", config.platform()));
  lacks(config.model_transaction_policy().decoupled(), "decoupled responses");
  lacks(config.model_repository_agents().agents_size() > 0, "model_repository_agents");
  lacks(config.model_operations().op_library_filename_size() > 0, "model_operations");
  lacks(config.batch_input_size() + config.batch_output_size() > 0, "batch_input or batch_output");
  lacks(!config.cc_model_filenames().empty(), "cc_model_filenames");
  for (const auto& input : config.input()) {
    lacks(input.allow_ragged_batch(), "allow_ragged_batch");
    lacks(input.optional(), "an optional input");
    lacks(input.is_shape_tensor() && config.max_batch_size() > 0, "is_shape_tensor with batching");
  }
  for (const auto& group : config.instance_group()) {
    lacks(group.kind() == inference::ModelInstanceGroup::KIND_MODEL, "KIND_MODEL");
    lacks(group.passive(), "a passive instance");
    lacks(group.secondary_devices_size() > 0, "secondary_devices");
  }
}

// Floats from 0 to 1. Integers may be indices, so they are 0 or 1.
std::string made_up_row(const Input& input, size_t count, bool is_random) {
  Input row{.type = input.type, .decoded = ""};
  std::mt19937 random;
  for (size_t index = 0; index < count; ++index) {
    const double value = is_random ? std::generate_canonical<double, 24>(random) : 0;
    if (input.type->is_bytes()) {
      append_element(*row.decoded, is_random ? std::to_string(value) : "");
    } else {
      append_number(row, keel::is_float(input.type->element()) ? value : std::round(value));
    }
  }
  return *row.decoded;
}

Input warm_up_input(const std::string& name, const ModelWarmup::Input& given, int64_t rows, const Folder& folder) {
  const auto type = std::ranges::find(datatypes(), given.data_type(), &Datatype::config_number);
  if (type == datatypes().end()) reject("the warm-up input \"{}\" has no data_type", name);
  if (given.input_data_type_case() == ModelWarmup::Input::INPUT_DATA_TYPE_NOT_SET)
    reject("the warm-up input \"{}\" needs zero_data, random_data or input_data_file", name);
  Input input{name, &*type, {given.dims().begin(), given.dims().end()}};
  const std::string row = given.has_input_data_file()
                              ? folder.read(std::filesystem::path("warmup") / given.input_data_file())
                              : made_up_row(input, element_count(input.shape), given.random_data());
  if (rows > 0) input.shape.insert(input.shape.begin(), rows);
  input.decoded.emplace();
  for (int64_t copy = 0; copy < std::max<int64_t>(rows, 1); ++copy) *input.decoded += row;
  return input;
}

// The largest batch comes first, so that memory has its final place. The second run of a size builds its CUDA graph.
std::vector<WarmUp> zeros_for(const ModelSpec& model) {
  constexpr size_t kMostBytes = size_t{1} << 30;
  std::vector<WarmUp> samples;
  for (const int64_t rows : {model.batching.most_rows, int64_t{1}}) {
    WarmUp& sample = samples.emplace_back(WarmUp{.name = "zeros", .count = 2, .may_fail = true});
    for (const TensorSpec& declared : model.inputs) {
      Input& input = sample.inputs.emplace_back(Input{declared.name, declared.type, declared.shape});
      if (model.batching.most_rows > 0) input.shape.front() = rows;
      if (std::ranges::count(input.shape, -1) > 0 || input.type->is_bytes()) return {};
      const size_t bytes = element_count(input.shape) * input.type->size();
      if (bytes > kMostBytes) return {};
      input.decoded.emplace(bytes, '\0');
    }
  }
  return samples;
}

}  // namespace

ModelConfig read_config(const Folder& folder) {
  ModelConfig config;
  if (folder.find("config.pbtxt")) {
    const std::string text = folder.read("config.pbtxt");
    try {
      parse_text_format(text, config);
    } catch (const Refusal& refusal) {
      reject("config.pbtxt, {}", refusal.what());
    }
  } else if (folder.find("config.pbtxt.txt")) {
    reject("its config was saved as config.pbtxt.txt; rename that to config.pbtxt");
  }
  if (!config.name().empty() && config.name() != folder.name())
    reject("config.pbtxt has the name \"{}\", but its folder is \"{}\"", config.name(), folder.name());
  config.set_name(folder.name());
  refuse_what_is_not_offered(config);
  if (config.response_cache().enable())
    advise(folder.name() + ": there is no response_cache, so every request runs", "remove it from the config");
  config.clear_response_cache();
  if (config.version_policy().policy_choice_case() == inference::ModelVersionPolicy::POLICY_CHOICE_NOT_SET)
    config.mutable_version_policy()->mutable_latest()->set_num_versions(1);
  return config;
}

std::vector<int64_t> chosen_versions(const ModelConfig& config, const Folder& folder) {
  std::vector<int64_t> versions = folder.versions();
  const inference::ModelVersionPolicy& policy = config.version_policy();
  if (policy.has_latest() && policy.latest().num_versions() < versions.size())
    versions.erase(versions.begin(), versions.end() - policy.latest().num_versions());
  if (policy.has_specific()) {
    for (const int64_t version : policy.specific().versions()) {
      if (!std::ranges::binary_search(versions, version))
        reject("the version_policy asks for version {}, but the folder has only {}", version, joined(versions, ", "));
    }
    std::erase_if(versions, [&](int64_t each) { return std::ranges::count(policy.specific().versions(), each) == 0; });
  }
  if (versions.empty()) reject("the version_policy selects no version");
  return versions;
}

std::vector<WarmUp> warm_ups_of(const ModelSpec& model, const Folder& folder, bool is_on_gpu) {
  if (model.config->model_warmup().empty()) return is_on_gpu ? zeros_for(model) : std::vector<WarmUp>();
  std::vector<WarmUp> samples;
  for (const ModelWarmup& given : model.config->model_warmup()) {
    WarmUp& sample = samples.emplace_back(WarmUp{given.name(), std::max(given.count(), 1U)});
    const int64_t rows = model.batching.most_rows > 0 ? std::max(given.batch_size(), 1U) : 0;
    if (rows > model.batching.most_rows)
      reject("the warm-up \"{}\" has a batch_size of {}, past the max_batch_size", given.name(), rows);
    for (const auto& [name, input] : given.inputs()) sample.inputs.push_back(warm_up_input(name, input, rows, folder));
  }
  return samples;
}

}  // namespace keelrt::server
