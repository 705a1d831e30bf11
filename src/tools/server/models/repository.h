// The models that the server knows, and their states. Thread-safe; loads happen one at a time.
#pragma once

#include <atomic>
#include <mutex>

#include "tools/server/models/loader.h"

namespace keelrt::server {

struct IndexRow {
  std::string name;
  std::string version;
  std::string state;  // empty for a model that has never been loaded
  std::string reason;
};

class Repository {
 public:
  Repository(const Settings& settings, FatalHandler on_fatal);

  [[nodiscard]] const std::vector<int>& gpus() const { return loader_.gpus(); }

  // The old versions serve until the new ones are ready, and stay if those fail.
  void load(const std::string& name);
  // Both return once the requests that were accepted have been served.
  void unload(const std::string& name);
  void close();
  // Loads the models that are new or changed among those that `wanted` accepts, and unloads the ones that have gone. A
  // failure is only recorded.
  void synchronise(const std::function<bool(const std::string&)>& wanted);

  // Without a version, the highest. Fails with why there is none.
  [[nodiscard]] std::shared_ptr<Model> find(const std::string& name, const std::string& version) const;
  // Without a name, those of every model.
  [[nodiscard]] std::vector<std::shared_ptr<Model>> versions_of(const std::string& name) const;
  [[nodiscard]] std::vector<IndexRow> index() const;
  [[nodiscard]] bool has_failures() const;

 private:
  struct Entry {
    Versions versions;
    bool is_loading = false;
    std::string failure;  // of the last load
    std::string stamp;    // of the files at that time
  };

  void load(const std::string& name, const std::vector<Folder>& folders);
  void replace(const std::string& name, Versions versions);

  const Settings& settings_;
  Loader loader_;
  std::mutex loading_mutex_;
  std::atomic<bool> is_closed_ = false;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace keelrt::server
