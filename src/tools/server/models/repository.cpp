#include "tools/server/models/repository.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "tools/server/log.h"

namespace keelrt::server {

Repository::Repository(const Settings& settings, FatalHandler on_fatal)
    : settings_(settings), loader_(settings, std::move(on_fatal)) {}

void Repository::replace(const std::string& name, Versions versions) {
  {
    const std::scoped_lock lock(mutex_);
    Entry& entry = entries_[name];
    entry.versions.swap(versions);
    entry.is_loading = false;
    entry.failure.clear();
  }
  for (const auto& model : versions | std::views::values) model->close();
  for (const auto& model : versions | std::views::values) model->retire();
}

void Repository::load(const std::string& name, const std::vector<Folder>& folders) {
  const auto folder = std::ranges::find(folders, name, &Folder::name);
  if (folder == folders.end()) refuse(Fault::NotFound, "the repository has no model \"{}\"", name);
  if (is_closed_) refuse(Fault::Unavailable, "the server is shutting down");
  const std::string stamp = folder->stamp();
  {
    const std::scoped_lock lock(mutex_);
    entries_[name].is_loading = true;
    entries_[name].stamp = stamp;
  }
  try {
    if (std::ranges::count(folders, name, &Folder::name) > 1) reject("two models have this name");
    replace(name, loader_.load(*folder));
  } catch (const std::exception&) {
    const Refusal cause = current_refusal();
    log("{}: cannot be loaded: {}", name, cause.what());
    const std::scoped_lock lock(mutex_);
    entries_[name].is_loading = false;
    entries_[name].failure = cause.what();
    refuse(cause.fault(), "the model \"{}\" cannot be loaded: {}", name, cause.what());
  }
}

void Repository::load(const std::string& name) {
  const std::scoped_lock loading(loading_mutex_);
  load(name, Folder::list(settings_));
}

void Repository::unload(const std::string& name) {
  const std::scoped_lock loading(loading_mutex_);
  if (const std::scoped_lock lock(mutex_); !entries_.contains(name)) return;
  replace(name, {});
  log("{}: unloaded", name);
}

void Repository::close() {
  is_closed_ = true;
  for (const auto& model : versions_of("")) model->close();
  const std::scoped_lock loading(loading_mutex_);
  for (const auto& model : versions_of("")) model->retire();
}

void Repository::synchronise(const std::function<bool(const std::string&)>& wanted) {
  const std::scoped_lock loading(loading_mutex_);
  const std::vector<Folder> folders = Folder::list(settings_);
  std::map<std::string, std::string> stamps;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, entry] : entries_) stamps[name] = entry.stamp;
  }
  std::set<std::string> seen;
  for (const Folder& folder : folders) {
    if (!seen.insert(folder.name()).second || !wanted(folder.name()) || stamps[folder.name()] == folder.stamp())
      continue;
    try {
      load(folder.name(), folders);
    } catch (const Refusal&) {
      continue;  // it is in the log and in the index
    }
  }
  for (const std::string& name : stamps | std::views::keys) {
    if (seen.contains(name)) continue;
    replace(name, {});
    log("{}: unloaded, since it has left the repository", name);
    const std::scoped_lock lock(mutex_);
    entries_.erase(name);
  }
}

std::shared_ptr<Model> Repository::find(const std::string& name, const std::string& version) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse(Fault::NotFound, "no model \"{}\" is loaded", name);
  const Entry& entry = found->second;
  if (entry.versions.empty()) {
    if (entry.is_loading) refuse(Fault::Unavailable, "the model \"{}\" is still loading", name);
    if (entry.failure.empty()) refuse(Fault::NotFound, "the model \"{}\" has been unloaded", name);
    refuse(Fault::NotFound, "the model \"{}\" could not be loaded: {}", name, entry.failure);
  }
  if (version.empty() || version == "-1") return entry.versions.rbegin()->second;
  for (const auto& model : entry.versions | std::views::values) {
    if (model->spec().version == version) return model;
  }
  refuse(Fault::NotFound, "the model \"{}\" has no version \"{}\" loaded, only {}", name, version,
         joined(entry.versions | std::views::keys, ", "));
}

std::vector<std::shared_ptr<Model>> Repository::versions_of(const std::string& name) const {
  std::vector<std::shared_ptr<Model>> models;
  const std::scoped_lock lock(mutex_);
  for (const auto& [its_name, entry] : entries_) {
    if (!name.empty() && name != its_name) continue;
    for (const auto& model : entry.versions | std::views::values) models.push_back(model);
  }
  return models;
}

std::vector<IndexRow> Repository::index() const {
  std::vector<IndexRow> rows;
  const std::vector<Folder> folders = Folder::list(settings_);
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    const std::string note = entry.failure.empty() ? "" : "its reload failed: " + entry.failure;
    for (const auto& model : entry.versions | std::views::values)
      rows.push_back({name, model->spec().version, "READY", note});
    if (entry.versions.empty() && entry.is_loading) rows.push_back({name, "", "LOADING"});
    if (entry.versions.empty() && !entry.is_loading)
      rows.push_back({name, "", "UNAVAILABLE", entry.failure.empty() ? "unloaded" : entry.failure});
  }
  for (const Folder& folder : folders) {
    if (!entries_.contains(folder.name())) rows.push_back({folder.name()});
  }
  return rows;
}

bool Repository::has_failures() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(entries_ | std::views::values,
                             [](const Entry& entry) { return entry.versions.empty() && !entry.failure.empty(); });
}

}  // namespace keelrt::server
