// The environment, which holds what sessions inherit, and lists of keys and values.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnxruntime_c/abi.h"

namespace keel::compat {

using Entries = std::map<std::string, std::string>;

// Sets each key to its value.
void update(Entries& entries, const char* const* keys, const char* const* values, size_t count);

struct Logger {
  OrtLoggingFunction function = nullptr;  // null for stderr
  void* parameter = nullptr;
  int least_severity = ORT_LOGGING_LEVEL_WARNING;
  std::string id;

  void log(OrtLoggingLevel severity, const std::string& message) const;
};

}  // namespace keel::compat

struct OrtThreadingOptions {
  int threads = 0;
  bool spins = true;
};

struct OrtEnv {
  keel::compat::Logger logger;
  OrtThreadingOptions threading;  // of sessions that give up threads of their own
};

struct OrtKeyValuePairs {
  keel::compat::Entries entries;
  mutable std::vector<const char*> keys, values;  // as last listed
};
