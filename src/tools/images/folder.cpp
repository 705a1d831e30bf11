#include "tools/images/folder.h"

#include <array>

#include "os/folder.h"
#include "os/path.h"
#include "tools/common/text.h"

namespace keelrt::tools::images {
namespace {

namespace fs = std::filesystem;

constexpr auto kExtensions =
    std::to_array<std::string_view>({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp"});

// `ancestors` are the real paths of the folders above, to which a link may lead back.
void search(Folder& folder, const std::string& prefix, std::vector<fs::path> ancestors) {
  const fs::path path = folder.root / prefix;
  std::error_code error;
  const fs::path real = keel::os::real_path(path, error);
  if (std::ranges::count(ancestors, real) != 0) return;
  ancestors.push_back(real);
  for (const auto& [name, is_folder, is_hidden] : keel::os::list_folder(path, error)) {
    const std::string extension = lower_case(fs::path(name).extension().string());
    if (is_hidden) {
      ++folder.strays["hidden"];
    } else if (is_folder) {
      search(folder, prefix + name + '/', ancestors);
    } else if (std::ranges::count(kExtensions, extension) != 0) {
      folder.names.push_back(prefix + name);
    } else {
      ++folder.strays[extension.empty() ? "without an extension" : extension];
    }
  }
  if (error == std::errc::permission_denied && !prefix.empty()) {
    advise(formatted("Passed over the folder {}: {}", path.string(), error.message()),
           "make it readable to include it");
  } else if (error) {
    reject("cannot list the folder {}: {}", (prefix.empty() ? folder.root : path).string(), error.message());
  }
}

}  // namespace

Folder::Folder(fs::path path) : root(std::move(path)) {
  search(*this, "", {});
  if (names.empty()) {
    reject("there is no JPEG, PNG, WebP, TIFF or BMP file in {}{}{}", root.string(), strays.empty() ? "" : ", only ",
           strays_text());
  }
  std::ranges::sort(names);
}

std::string Folder::strays_text() const {
  constexpr size_t kMostKinds = 8;
  int64_t total = 0;
  std::vector<std::string> kinds;
  for (const auto& [kind, count] : strays) {
    total += count;
    if (kinds.size() <= kMostKinds)
      kinds.push_back(kinds.size() < kMostKinds ? formatted("{} {}", count, kind) : "...");
  }
  return total == 0 ? "" : formatted("{} other {} ({})", total, total == 1 ? "file" : "files", joined(kinds, ", "));
}

}  // namespace keelrt::tools::images
