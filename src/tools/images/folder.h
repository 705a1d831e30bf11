// Finds a job's images.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace keelrt::tools::images {

struct Folder {
  // Searches subfolders too, and follows links. Fails if it finds no image.
  explicit Folder(std::filesystem::path path);

  // "3 other files (2 .txt, 1 hidden)", or nothing.
  [[nodiscard]] std::string strays_text() const;

  std::filesystem::path root;
  std::vector<std::string> names;         // from the root, in the order of their bytes
  std::map<std::string, int64_t> strays;  // how many other files there are of each kind
};

}  // namespace keelrt::tools::images
