#include "tools/server/models/loader.h"

#include "base/memory_options.h"
#include "base/scan.h"
#include "base/text.h"
#include "os/nvidia_presence.h"
#include "tools/server/log.h"
#include "tools/server/models/config.h"

namespace keelrt::server {
namespace {

using inference::ModelConfig;
using Group = inference::ModelInstanceGroup;

int open_gpu(const std::string& name) {
  KeelrtDevice* device = nullptr;
  detail::check(keelrt_device_open(name.c_str(), &device));
  return keelrt_device_info(device)->ordinal;
}

template <class Number>
void read_parameter(const std::string& key, const std::string& value, Number& number) {
  const std::optional<Number> parsed = keel::parse_as<Number>(value);
  if (!parsed) reject("the parameter {} is \"{}\", not a number", key, value);
  number = *parsed;
}

Options options_of(const ModelConfig& config, const Settings& settings) {
  Options options{
      .precision = settings.precision, .threads = settings.threads, .gpu_memory_limit = settings.gpu_memory_limit};
  // This is how Triton's users ask for half precision, and give the CUDA provider its options.
  for (const auto& accelerator : config.optimization().execution_accelerators().gpu_execution_accelerator()) {
    const auto mode = accelerator.parameters().find("precision_mode");
    if (mode != accelerator.parameters().end()) options.precision = mode->second;
    const auto limit = accelerator.parameters().find("gpu_mem_limit");
    if (limit != accelerator.parameters().end()) read_parameter(limit->first, limit->second, options.gpu_memory_limit);
  }
  for (const auto& [key, parameter] : config.parameters()) {
    const std::string& value = parameter.string_value();
    if (key == "precision") {
      options.precision = value;
    } else if (key == "intra_op_thread_count") {
      read_parameter(key, value, options.threads);
    } else if (key == "gpu_mem_limit") {
      read_parameter(key, value, options.gpu_memory_limit);
    } else if (key != keel::kArenaShrinkageKey) {
      advise(formatted("{}: the parameter \"{}\" has no effect in KeelRT", config.name(), key),
             "remove it from the config");
    }
  }
  options.on_notice = [name = config.name()](std::string_view notice) { log("{}: {}", name, notice); };
  return options;
}

std::vector<std::string> file_names(const ModelConfig& config) {
  if (!config.default_model_filename().empty()) return {config.default_model_filename()};
  if (keel::lower_case(config.backend() + config.platform()).starts_with("onnxruntime"))
    return {"model.onnx", "model.plan"};
  return {"model.plan", "model.onnx"};
}

// Anyone may write over a model's files, and a mapping of a file that is cut short would end the process.
Engine engine_from_copy(const std::filesystem::path& file, const Options& options) {
  return {options, [&](const KeelrtEngineOptions* raw, KeelrtEngine** engine) {
            return keelrt_engine_from_file_copy(detail::utf8(file).c_str(), raw, engine);
          }};
}

}  // namespace

Loader::Loader(const Settings& settings, FatalHandler on_fatal) : settings_(settings), on_fatal_(std::move(on_fatal)) {
  if (settings.device == "cpu") {
    why_no_gpu_ = "the server was started with --device cpu";
    return;
  }
  if (settings.device != "auto" && settings.device != "cuda") {
    gpus_ = {open_gpu(settings.device)};
    return;
  }
  int32_t count = 0;
  if (keelrt_gpu_count(&count) != KEELRT_OK) why_no_gpu_ = keelrt_last_error();
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    try {
      gpus_.push_back(open_gpu(formatted("cuda:{}", ordinal)));
    } catch (const Error& error) {
      why_no_gpu_ = error.what();
      advise(formatted("cuda:{} is not used: {}", ordinal, error.what()), "see `keelrt doctor`");
    }
  }
  if (gpus_.empty() && settings.device == "cuda") reject("{}", why_no_gpu_);
  if (gpus_.empty() && keel::os::may_have_nvidia_gpu())
    advise("models run on the CPU, since there is no usable GPU: " + why_no_gpu_,
           "see `keelrt doctor`, or give --device cpu");
}

std::map<std::string, int> Loader::place(ModelConfig& config) const {
  constexpr int kMostInstances = 64;
  std::map<std::string, int> instances;
  if (config.instance_group().empty()) config.add_instance_group();
  for (int index = 0; Group& group : *config.mutable_instance_group()) {
    if (group.name().empty()) group.set_name(formatted("{}_{}", config.name(), index++));
    if (group.count() == 0) group.set_count(1);
    if (group.count() < 0 || group.count() > kMostInstances)
      reject("an instance_group has a count of {}, but it must be from 1 to {}", group.count(), kMostInstances);
    if (group.kind() == Group::KIND_AUTO) group.set_kind(gpus_.empty() ? Group::KIND_CPU : Group::KIND_GPU);
    if (group.kind() == Group::KIND_CPU) {
      group.clear_gpus();
      instances["cpu"] += group.count();
      continue;
    }
    if (gpus_.empty()) refuse(Fault::Unavailable, "its instance_group asks for KIND_GPU, but {}", why_no_gpu_);
    if (group.gpus().empty()) group.mutable_gpus()->Add(gpus_.begin(), gpus_.end());
    for (const int32_t ordinal : group.gpus()) instances[formatted("cuda:{}", ordinal)] += group.count();
  }
  return instances;
}

std::shared_ptr<Model> Loader::load(ModelConfig config, const Folder& folder, int64_t version) const {
  const std::string stamp = folder.stamp(version);
  const std::filesystem::path file = folder.model_file(version, file_names(config));
  Options options = options_of(config, settings_);
  std::vector<Placement> placements;
  std::vector<std::string> places;
  for (const auto& [device, instances] : place(config)) {
    options.device = device;
    const Engine& engine = placements.emplace_back(Placement{engine_from_copy(file, options), instances}).engine;
    places.push_back(formatted("{} on {} in {}", instances, device, engine.info().precision));
  }
  // Otherwise the graph and the weights, or the engines of two devices, might be of different models.
  if (folder.stamp(version) != stamp) reject("the files of version {} changed while it was loading", version);
  // Clients choose their defaults by these, so they are Triton's names for the two kinds of file.
  const bool is_plan = keel::lower_case(file.extension().string()) != ".onnx";
  if (config.platform().empty()) config.set_platform(is_plan ? "tensorrt_plan" : "onnxruntime_onnx");
  if (config.backend().empty()) config.set_backend("keelrt");
  if (config.default_model_filename().empty()) config.set_default_model_filename(as_utf8(file.filename().string()));

  ModelSpec spec = complete(std::move(config), placements.front().engine, folder, settings_);
  spec.version = std::to_string(version);
  const auto& parameters = spec.config->parameters();
  if (const auto shrunk = parameters.find(keel::kArenaShrinkageKey); shrunk != parameters.end())
    spec.shrunk_arenas = shrunk->second.string_value();
  spec.warm_ups = warm_ups_of(spec, folder, is_on_gpu(placements.back().engine));
  auto model = std::make_shared<Model>(std::move(spec), std::move(placements), on_fatal_);
  log("{}: version {} is loaded, with a max_batch_size of {}{}. Instances: {}", folder.name(), version,
      model->spec().batching.most_rows, model->spec().batching.merges ? " and dynamic batching" : "",
      joined(places, ", "));
  return model;
}

Versions Loader::load(const Folder& folder) const {
  const ModelConfig config = read_config(folder);
  Versions versions;
  for (const int64_t version : chosen_versions(config, folder)) versions[version] = load(config, folder, version);
  return versions;
}

}  // namespace keelrt::server
