// The options of sessions and of runs.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxruntime_c/provider_options.h"
#include "onnxruntime_c/values.h"

struct OrtSessionOptions {
  std::vector<keel::compat::ProviderChoice> providers;
  bool prefers_gpu = false;  // counts where no provider is named
  int threads = 0;
  bool has_own_threads = true;
  std::optional<std::string> profile_prefix;
  std::string saved_model_path;
  keel::compat::Entries config;
  std::map<std::string, int64_t> sizes_by_name, sizes_by_denotation;
  std::map<std::string, OrtValue> initializers;
  // Where it has no function, no id or a negative severity, the environment's stands.
  keel::compat::Logger logger{.least_severity = -1};
};

struct OrtRunOptions {
  std::atomic<bool> terminate = false;
  int verbosity = 0;
  int severity = -1;
  std::string tag;
  keel::compat::Entries config;
};
