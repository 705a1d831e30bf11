// A model's configuration as the serving of requests needs it: complete, checked, and free of protobuf.
#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/kserve/inference.h"

namespace inference {
class ModelConfig;
}

namespace keelrt::server {

struct TensorSpec {
  std::string name;
  const Datatype* type = nullptr;
  // Both with the batch axis, if the model has one. -1 is any size.
  Shape shape;                       // what clients see
  std::optional<Shape> model_shape;  // what the model sees, if that differs
  std::vector<std::string> labels;
  bool is_maps = false;  // see map_rows.h
};

// No clock overflows at a year, and no client can tell it from for ever.
inline std::chrono::microseconds bounded(uint64_t microseconds) {
  constexpr std::chrono::microseconds kYear = std::chrono::years(1);
  return std::chrono::microseconds(std::min<uint64_t>(microseconds, kYear.count()));
}

struct QueueRules {
  size_t most_waiting = 0;
  std::chrono::microseconds timeout{};
  bool keeps_late = false;  // a request past its timeout goes to the back instead of failing
};

struct Batching {
  int64_t most_rows = 0;        // 0 if the model has no batch axis
  bool takes_any_rows = false;  // no config has set that limit, so it only bounds what is merged
  bool merges = false;
  std::vector<int64_t> preferred;
  std::chrono::microseconds delay{};
  uint64_t levels = 0;  // of priority; 1 is the highest
  uint64_t default_level = 0;
  QueueRules rules;
  std::map<uint64_t, QueueRules> rules_of_level;
};

struct WarmUp {
  std::string name;
  uint32_t count = 1;
  std::vector<Input> inputs;
  bool may_fail = false;  // its values are made up by the server
};

struct ModelSpec {
  std::string name;
  std::string version;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  Batching batching;
  double run_seconds = 0;     // the most that a run may take; 0 is no limit
  std::string shrunk_arenas;  // the devices whose working memory goes back after each run, as in "cpu:0;gpu:0"
  std::vector<WarmUp> warm_ups;
  std::shared_ptr<const inference::ModelConfig> config;
};

// Whether `shape` has the rank of `pattern`, and its sizes where those are not -1.
bool fits(std::span<const int64_t> shape, std::span<const int64_t> pattern);

// The sizes that `shape` has where `from` is -1 fill the places where `to` is, in order.
Shape reshaped(std::span<const int64_t> shape, std::span<const int64_t> from, Shape to);

}  // namespace keelrt::server
