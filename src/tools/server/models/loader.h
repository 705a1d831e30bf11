// Loads the versions of a model on the devices that its config and the command line ask for.
#pragma once

#include <map>
#include <memory>

#include "tools/server/models/folder.h"
#include "tools/server/models/model.h"

namespace keelrt::server {

using Versions = std::map<int64_t, std::shared_ptr<Model>>;

class Loader {
 public:
  // Fails if --device asks for a GPU that cannot be used.
  Loader(const Settings& settings, FatalHandler on_fatal);

  // The ordinals of those that instances take by default.
  [[nodiscard]] const std::vector<int>& gpus() const { return gpus_; }
  // All of the chosen versions, or a failure.
  [[nodiscard]] Versions load(const Folder& folder) const;

 private:
  // How many instances each device gets. The groups are completed.
  std::map<std::string, int> place(inference::ModelConfig& config) const;
  [[nodiscard]] std::shared_ptr<Model> load(inference::ModelConfig config, const Folder& folder, int64_t version) const;

  const Settings& settings_;
  FatalHandler on_fatal_;
  std::vector<int> gpus_;
  std::string why_no_gpu_;
};

}  // namespace keelrt::server
