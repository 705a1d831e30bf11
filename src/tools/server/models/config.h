// From a model's folder to its loaded versions, by way of config.pbtxt.
#pragma once

#include "keelrt/keelrt.hpp"
#include "protocol/model_config.pb.h"
#include "tools/server/models/folder.h"
#include "tools/server/models/spec.h"

namespace keelrt::server {

// An empty one if the folder has none. Fails for what KeelRT does not offer, by name.
inference::ModelConfig read_config(const Folder& folder);

std::vector<int64_t> chosen_versions(const inference::ModelConfig& config, const Folder& folder);

// Fills in what the config leaves out, by Triton's rules, and holds the rest against the engine.
ModelSpec complete(inference::ModelConfig config, const Engine& engine, const Folder& folder, const Settings& settings);

// The config's own, or else zeros for a model of fixed sizes on a GPU.
std::vector<WarmUp> warm_ups_of(const ModelSpec& model, const Folder& folder, bool is_on_gpu);

}  // namespace keelrt::server
