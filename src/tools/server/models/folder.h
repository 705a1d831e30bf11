// Where a model comes from: its folder in a repository, or a file that the command line names.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/server/settings.h"

namespace keelrt::server {

std::string read_whole(const std::filesystem::path& file);

class Folder {
 public:
  // A model's name is never made into a path. It is only looked up in this list.
  static std::vector<Folder> list(const Settings& settings);

  [[nodiscard]] const std::string& name() const { return name_; }

  // The file at a relative path, in any letter case. Fails if the path, or a link in it, leaves the repository.
  [[nodiscard]] std::optional<std::filesystem::path> find(const std::filesystem::path& relative) const;
  // The contents of such a file, which must exist.
  [[nodiscard]] std::string read(const std::filesystem::path& relative) const;
  // From the lowest.
  [[nodiscard]] std::vector<int64_t> versions() const;
  // The first of `names` that the version has.
  [[nodiscard]] std::filesystem::path model_file(int64_t version, const std::vector<std::string>& names) const;
  // Changes when any of its files does, or any of one version's.
  [[nodiscard]] std::string stamp(std::optional<int64_t> version = {}) const;

 private:
  Folder(std::string name, std::filesystem::path path, std::filesystem::path boundary, bool is_file);

  std::string name_;
  std::filesystem::path path_;
  std::filesystem::path boundary_;  // empty if links may lead anywhere
  bool is_file_;
};

}  // namespace keelrt::server
