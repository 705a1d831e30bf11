// A session: an engine, on the first of its providers that can be used.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "onnxruntime_c/options.h"
#include "onnxruntime_c/profile.h"

struct OrtSession {
  // `path` is null for a model in `bytes`.
  OrtSession(const OrtEnv& env, const OrtSessionOptions& options, const char* path, std::string_view bytes);

  // Refuses GPU memory that the engine cannot use.
  void require_reach(const OrtMemoryInfo& wanted, const char* role, std::string_view name) const;
  // Waits for the work on the stream that the caller gave to the provider, if there is one.
  void follow_stream() const;

  keel::compat::Logger logger;
  std::unique_ptr<keel::compat::CustomOps> custom_ops;  // before the engine, which calls them
  std::unique_ptr<KeelrtEngine, decltype(&keelrt_engine_destroy)> engine{nullptr, keelrt_engine_destroy};
  OrtMemoryInfo memory;  // of the engine's device
  void* stream = nullptr;
  std::unique_ptr<keel::compat::Profile> profile;  // null unless asked for
};

namespace keel::compat {

struct Input {
  const char* name;
  const OrtValue* value;
};

struct Output {
  const char* name;
  OrtValue value;        // A tensor of numbers is written in place; anything else is replaced.
  OrtMemoryInfo memory;  // where a replacement goes
};

// `options` may be null.
void run(OrtSession& session, const OrtRunOptions* options, std::span<const Input> inputs, std::span<Output> outputs);

}  // namespace keel::compat
