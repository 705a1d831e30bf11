#include "onnxruntime_c/environment.h"

#include <cstdio>

#include "onnxruntime_c/table.h"

namespace keel::compat {
namespace {

OrtEnv* make_env(OrtLoggingFunction function, void* parameter, OrtLoggingLevel level, const char* id,
                 const OrtThreadingOptions& threading = {}) {
  return new OrtEnv{{function, parameter, level, id != nullptr ? id : ""}, threading};
}

void add_creation(Table& table) {
  table.offer<Slot::CreateEnv>(
      [](OrtLoggingLevel level, const char* id, OrtEnv*& out) { out = make_env(nullptr, nullptr, level, id); });
  table.offer<Slot::CreateEnvWithCustomLogger>([](OrtLoggingFunction function, void* parameter, OrtLoggingLevel level,
                                                  const char* id,
                                                  OrtEnv*& out) { out = make_env(function, parameter, level, id); });
  table.offer<Slot::CreateEnvWithGlobalThreadPools>(
      [](OrtLoggingLevel level, const char* id, const OrtThreadingOptions& threading, OrtEnv*& out) {
        out = make_env(nullptr, nullptr, level, id, threading);
      });
  table.offer<Slot::CreateEnvWithCustomLoggerAndGlobalThreadPools>(
      [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel level, const char* id,
         const OrtThreadingOptions& threading,
         OrtEnv*& out) { out = make_env(function, parameter, level, id, threading); });
  table.offer_release<Slot::ReleaseEnv, OrtEnv>();
  table.offer<Slot::UpdateEnvWithCustomLogLevel>(
      [](OrtEnv& env, OrtLoggingLevel level) { env.logger.least_severity = level; });
  table.ignore<Slot::EnableTelemetryEvents, const OrtEnv&>();
  table.ignore<Slot::DisableTelemetryEvents, const OrtEnv&>();
  table.ignore<Slot::SetLanguageProjection, const OrtEnv&, OrtLanguageProjection>();
}

void add_threading(Table& table) {
  table.offer_create<Slot::CreateThreadingOptions, OrtThreadingOptions>();
  table.offer_release<Slot::ReleaseThreadingOptions, OrtThreadingOptions>();
  table.offer<Slot::SetGlobalIntraOpNumThreads>(
      [](OrtThreadingOptions& threading, int threads) { threading.threads = threads; });
  table.ignore<Slot::SetGlobalInterOpNumThreads, OrtThreadingOptions&, int>();
  table.offer<Slot::SetGlobalSpinControl>(
      [](OrtThreadingOptions& threading, int spins) { threading.spins = spins != 0; });
  table.ignore<Slot::SetGlobalDenormalAsZero, OrtThreadingOptions&>();
}

// These have no way to report a fault, so they pass over null arguments.
void add_pairs(Table& table) {
  table.offer_plain<Slot::CreateKeyValuePairs>([](OrtKeyValuePairs** out) {
    if (out != nullptr) *out = new OrtKeyValuePairs();
  });
  table.offer_release<Slot::ReleaseKeyValuePairs, OrtKeyValuePairs>();
  table.offer_plain<Slot::AddKeyValuePair>([](OrtKeyValuePairs* pairs, const char* key, const char* value) {
    if (pairs != nullptr && key != nullptr && *key != '\0' && value != nullptr) pairs->entries[key] = value;
  });
  table.offer_plain<Slot::RemoveKeyValuePair>([](OrtKeyValuePairs* pairs, const char* key) {
    if (pairs != nullptr && key != nullptr) pairs->entries.erase(key);
  });
  table.offer_plain<Slot::GetKeyValue>([](const OrtKeyValuePairs* pairs, const char* key) {
    return pairs != nullptr && key != nullptr && pairs->entries.contains(key) ? pairs->entries.at(key).c_str()
                                                                              : nullptr;
  });
  table.offer_plain<Slot::GetKeyValuePairs>(
      [](const OrtKeyValuePairs* pairs, const char* const** keys, const char* const** values, size_t* count) {
        if (pairs == nullptr || keys == nullptr || values == nullptr || count == nullptr) return;
        pairs->keys.clear();
        pairs->values.clear();
        for (const auto& [key, value] : pairs->entries) {
          pairs->keys.push_back(key.c_str());
          pairs->values.push_back(value.c_str());
        }
        *keys = pairs->keys.data();
        *values = pairs->values.data();
        *count = pairs->entries.size();
      });
}

}  // namespace

void update(Entries& entries, const char* const* keys, const char* const* values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    entries[not_null(items(keys, count)[i], "a key")] = not_null(items(values, count)[i], "a value");
  }
}

void Logger::log(OrtLoggingLevel severity, const std::string& message) const {
  if (severity < least_severity) return;
  if (function != nullptr) {
    function(parameter, severity, "keelrt", id.c_str(), "", message.c_str());
  } else {
    std::fprintf(stderr, "keelrt: %s\n", message.c_str());
  }
}

void add_environment(Table& table) {
  add_creation(table);
  add_threading(table);
  add_pairs(table);
}

}  // namespace keel::compat
