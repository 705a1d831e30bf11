// The options of sessions and of runs.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxruntime_c/custom_ops.h"
#include "onnxruntime_c/environment.h"
#include "onnxruntime_c/values.h"
#include "ort_options/provider_options.h"

namespace keel::compat {

using ort_options::Provider;
using ort_options::ProviderChoice;

// An option that KeelRT lacks is not an error here: a session names it in a warning.
inline ProviderChoice choice_of(Provider provider, const Entries& entries, bool is_final = true) {
  return read_provider(provider, entries, ort_options::Strictness::Report, is_final);
}

}  // namespace keel::compat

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
  std::vector<OrtCustomOpDomain> custom_domains;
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
