#include "onnxruntime_c/options.h"

#include "onnxruntime_c/table.h"

namespace keel::compat {
namespace {

using Options = OrtSessionOptions;

void add_initializer(Options& options, const std::string& name, const OrtValue& value) {
  if (!value.is_numeric() || value.memory.is_on_gpu()) {
    refuse(ORT_INVALID_ARGUMENT, "the initializer \"{}\" must be a tensor of numbers in host memory", name);
  }
  if (!options.initializers.emplace(name, value).second) {
    refuse(ORT_INVALID_ARGUMENT, "the initializer \"{}\" has been added already", name);
  }
}

void add_settings(Table& table) {
  table.offer_create<Slot::CreateSessionOptions, Options>();
  table.offer<Slot::CloneSessionOptions>([](const Options& options, Options*& out) { out = new Options(options); });
  table.offer_release<Slot::ReleaseSessionOptions, Options>();
  table.offer<Slot::SetIntraOpNumThreads>([](Options& options, int threads) { options.threads = threads; });
  table.offer<Slot::DisablePerSessionThreads>([](Options& options) { options.has_own_threads = false; });
  table.offer<Slot::EnableProfiling>(
      [](Options& options, const Path& prefix) { options.profile_prefix = prefix.string(); });
  table.offer<Slot::DisableProfiling>([](Options& options) { options.profile_prefix.reset(); });
  table.offer<Slot::SetOptimizedModelFilePath>(
      [](Options& options, const Path& path) { options.saved_model_path = path.string(); });
  table.offer<Slot::SetSessionLogId>([](Options& options, const std::string& id) { options.logger.id = id; });
  table.offer<Slot::SetSessionLogSeverityLevel>(
      [](Options& options, int severity) { options.logger.least_severity = severity; });
  table.offer<Slot::SetUserLoggingFunction>([](Options& options, OrtLoggingFunction function, void* parameter) {
    options.logger.function = function;
    options.logger.parameter = parameter;
  });
  table.ignore<Slot::SetSessionLogVerbosityLevel, Options&, int>();
  table.ignore<Slot::SetSessionExecutionMode, Options&, ExecutionMode>();
  table.ignore<Slot::SetSessionGraphOptimizationLevel, Options&, GraphOptimizationLevel>();
  table.ignore<Slot::SetInterOpNumThreads, Options&, int>();
  table.ignore<Slot::EnableMemPattern, Options&>();
  table.ignore<Slot::DisableMemPattern, Options&>();
  table.ignore<Slot::EnableCpuMemArena, Options&>();
  table.ignore<Slot::DisableCpuMemArena, Options&>();
  table.ignore<Slot::SetDeterministicCompute, Options&, bool>();
}

void add_overrides(Table& table) {
  table.offer<Slot::AddFreeDimensionOverride>([](Options& options, const std::string& denotation, int64_t size) {
    options.sizes_by_denotation[denotation] = size;
  });
  table.offer<Slot::AddFreeDimensionOverrideByName>(
      [](Options& options, const std::string& name, int64_t size) { options.sizes_by_name[name] = size; });
  table.offer<Slot::AddInitializer>(
      [](Options& options, const std::string& name, const OrtValue& value) { add_initializer(options, name, value); });
}

void add_config(Table& table) {
  table.offer<Slot::AddSessionConfigEntry>(
      [](Options& options, const std::string& key, const std::string& value) { options.config[key] = value; });
  table.offer<Slot::HasSessionConfigEntry>(
      [](const Options& options, const std::string& key, int& out) { out = options.config.contains(key); });
  table.offer<Slot::GetSessionConfigEntry>([](const Options& options, const std::string& key, char* out, size_t& size) {
    const auto entry = options.config.find(key);
    if (entry == options.config.end()) refuse(ORT_INVALID_ARGUMENT, "there is no entry \"{}\"", key);
    copy_out<char>({entry->second.c_str(), entry->second.size() + 1}, out, size);
  });
  table.offer<Slot::GetSessionOptionsConfigEntries>(
      [](const Options& options, OrtKeyValuePairs*& out) { out = new OrtKeyValuePairs{options.config}; });
}

void add_run_options(Table& table) {
  using Run = OrtRunOptions;
  table.offer_create<Slot::CreateRunOptions, Run>();
  table.offer_release<Slot::ReleaseRunOptions, Run>();
  table.offer<Slot::RunOptionsSetTerminate>([](Run& run) { run.terminate = true; });
  table.offer<Slot::RunOptionsUnsetTerminate>([](Run& run) { run.terminate = false; });
  table.offer<Slot::RunOptionsSetRunLogVerbosityLevel>([](Run& run, int level) { run.verbosity = level; });
  table.offer<Slot::RunOptionsGetRunLogVerbosityLevel>([](const Run& run, int& out) { out = run.verbosity; });
  table.offer<Slot::RunOptionsSetRunLogSeverityLevel>([](Run& run, int level) { run.severity = level; });
  table.offer<Slot::RunOptionsGetRunLogSeverityLevel>([](const Run& run, int& out) { out = run.severity; });
  table.offer<Slot::RunOptionsSetRunTag>([](Run& run, const char* tag) { run.tag = tag != nullptr ? tag : ""; });
  table.offer<Slot::RunOptionsGetRunTag>([](const Run& run, const char*& out) { out = run.tag.c_str(); });
  table.offer<Slot::AddRunConfigEntry>(
      [](Run& run, const std::string& key, const std::string& value) { run.config[key] = value; });
  table.offer_plain<Slot::GetRunConfigEntry>([](const Run* run, const char* key) {
    return run != nullptr && key != nullptr && run->config.contains(key) ? run->config.at(key).c_str() : nullptr;
  });
}

}  // namespace

void add_options(Table& table) {
  add_settings(table);
  add_overrides(table);
  add_config(table);
  add_run_options(table);
}

}  // namespace keel::compat
