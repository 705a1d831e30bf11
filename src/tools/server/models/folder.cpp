#include "tools/server/models/folder.h"

#include <algorithm>

#include "base/scan.h"
#include "base/text.h"
#include "os/file_copy.h"
#include "tools/kserve/refusal.h"

namespace keelrt::server {
namespace {

namespace fs = std::filesystem;

// In the order of their names, without the hidden ones.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator first(folder, error);
  if (error) reject("cannot read the folder {}: {}", folder.string(), error.message());
  std::vector<fs::path> entries(fs::begin(first), fs::end(first));
  std::erase_if(entries, [](const fs::path& entry) { return entry.filename().string().starts_with('.'); });
  std::ranges::sort(entries);
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::optional<fs::path> entry_named(const fs::path& folder, const std::string& name) {
  if (!is_folder(folder)) return std::nullopt;
  if (fs::exists(folder / name)) return folder / name;
  for (const fs::path& entry : entries_of(folder)) {
    if (keel::lower_case(entry.filename().string()) == keel::lower_case(name)) return entry;
  }
  return std::nullopt;
}

}  // namespace

std::string read_whole(const fs::path& file) {
  try {
    return std::string(keel::os::copy_of_file(file).bytes);
  } catch (const std::runtime_error& error) {
    reject("{}: {}", file.string(), error.what());
  }
}

Folder::Folder(std::string name, fs::path path, fs::path boundary, bool is_file)
    : name_(std::move(name)), path_(std::move(path)), boundary_(std::move(boundary)), is_file_(is_file) {}

std::vector<Folder> Folder::list(const Settings& settings) {
  std::vector<Folder> folders;
  for (const fs::path& file : settings.model_files) folders.push_back({as_utf8(file.stem().string()), file, {}, true});
  for (const fs::path& repository : settings.repositories) {
    for (const fs::path& entry : entries_of(repository)) {
      if (!is_folder(entry)) continue;
      const fs::path boundary = settings.follows_links ? fs::path() : fs::canonical(repository);
      folders.push_back({as_utf8(entry.filename().string()), entry, boundary, false});
    }
  }
  return folders;
}

std::optional<fs::path> Folder::find(const fs::path& relative) const {
  if (is_file_) return std::nullopt;
  if (relative.has_root_path() || std::ranges::count(relative, fs::path("..")) > 0)
    reject("the name \"{}\" leads out of the model's folder", relative.string());
  std::optional<fs::path> found = path_;
  for (const fs::path& part : relative) found = found ? entry_named(*found, part.string()) : std::nullopt;
  if (found && !boundary_.empty()) {
    const fs::path target = fs::weakly_canonical(*found);
    if (std::ranges::mismatch(boundary_, target).in1 != boundary_.end()) {
      reject("{} is a link to a place outside the repository; start the server with --follow-links to allow that",
             found->string());
    }
  }
  return found;
}

std::string Folder::read(const fs::path& relative) const {
  const std::optional<fs::path> file = find(relative);
  if (!file) reject("the file {} is missing", (path_ / relative).string());
  return read_whole(*file);
}

std::vector<int64_t> Folder::versions() const {
  if (is_file_) return {1};
  std::vector<int64_t> versions;
  for (const fs::path& entry : entries_of(path_)) {
    const std::string name = entry.filename().string();
    const int64_t version = keel::parse_count(name).value_or(-1);
    if (version >= 0 && name == std::to_string(version) && is_folder(entry)) versions.push_back(version);
  }
  if (versions.empty()) reject("{} has no folder for a version; the layout is {}/1/model.onnx", path_.string(), name_);
  std::ranges::sort(versions);
  return versions;
}

fs::path Folder::model_file(int64_t version, const std::vector<std::string>& names) const {
  if (is_file_) return path_;
  const fs::path folder = std::to_string(version);
  for (const std::string& name : names) {
    std::optional<fs::path> file = find(folder / name);
    // A model with external data may be a folder.
    if (file && is_folder(*file)) file = find(folder / name / "model.onnx");
    if (file) return *file;
  }
  for (const char* other : {"model.py", "model.pt", "model.savedmodel", "model.graphdef", "model.xml", "model.dali"}) {
    if (find(folder / other))
      refuse(Fault::Unsupported, "{} is for another back end; KeelRT runs ONNX models and its own engine files", other);
  }
  reject("{} has no {}", (path_ / folder).string(), joined(names, " or "));
}

std::string Folder::stamp(std::optional<int64_t> version) const {
  const fs::path root = version && !is_file_ ? path_ / std::to_string(*version) : path_;
  std::vector<std::string> files;
  std::error_code ignored;
  const auto add = [&](const fs::path& file) {
    files.push_back(formatted("{} {} {}", file.string(), fs::file_size(file, ignored),
                              fs::last_write_time(file, ignored).time_since_epoch().count()));
  };
  add(root);
  fs::recursive_directory_iterator entry(root, fs::directory_options::follow_directory_symlink, ignored);
  for (; entry != fs::end(entry); entry.increment(ignored)) {
    add(entry->path());
    // A version's folder may be a link. Deeper ones might loop.
    if (entry.depth() > 0 && entry->is_symlink(ignored)) entry.disable_recursion_pending();
  }
  std::ranges::sort(files);
  return joined(files, "\n");
}

}  // namespace keelrt::server
