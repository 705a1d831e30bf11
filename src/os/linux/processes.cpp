#include "os/processes.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "os/proc_files.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(int64_t id) { return "/proc/" + std::to_string(id); }
int64_t id_of(const fs::path& folder) { return static_cast<int64_t>(number_in(folder.filename().native())); }

struct Status {
  std::string name;
  char state = 0;  // stays 0 if it has gone
  int64_t parent = 0;
  double running_seconds = 0;
  double children_seconds = 0;
};

// The file reads "id (name) state parent ...", and the name may hold anything.
Status read_status(const fs::path& folder) {
  const std::string line = read_text(folder / "stat");
  const size_t open = line.find('(');
  const size_t close = line.rfind(')');
  if (open == std::string::npos || close == std::string::npos) return {};
  const std::vector<std::string_view> fields = split(std::string_view(line).substr(close + 1), " ");
  if (fields.size() < 15) return {};
  const auto seconds = [&](size_t user) {
    return (number_in(fields[user]) + number_in(fields[user + 1])) * seconds_per_tick();
  };
  return {line.substr(open + 1, close - open - 1), fields[0][0], static_cast<int64_t>(number_in(fields[1])),
          seconds(11), seconds(13)};
}

ThreadState read_thread(const fs::path& folder) {
  const Status status = read_status(folder);
  const std::string scheduling = read_text(folder / "schedstat");  // nanoseconds running, then queued
  const std::vector<std::string_view> times = split(scheduling, " ");
  return {.id = id_of(folder),
          .name = status.name,
          .running_seconds = status.running_seconds,
          .queued_seconds = times.size() > 1 ? number_in(times[1]) * 1e-9 : 0,
          .waits_for_storage = status.state == 'D'};
}

// For kernels that do not list a thread's children.
std::multimap<int64_t, int64_t> children_of_all() {
  std::multimap<int64_t, int64_t> children;
  for (const fs::path& folder : entries_of("/proc")) {
    if (id_of(folder) > 0) children.emplace(read_status(folder).parent, id_of(folder));
  }
  return children;
}

}  // namespace

int64_t own_process_id() { return getpid(); }

std::vector<ProcessState> read_process_tree(int64_t id) {
  static const bool lists_children =
      access((folder_of(getpid()) / "task" / std::to_string(getpid()) / "children").c_str(), R_OK) == 0;
  std::multimap<int64_t, int64_t> children = lists_children ? std::multimap<int64_t, int64_t>() : children_of_all();
  std::vector<ProcessState> tree;
  std::vector<int64_t> queue{id};
  for (size_t next = 0; next < queue.size(); ++next) {
    const int64_t current = queue[next];
    const fs::path folder = folder_of(current);
    const Status status = read_status(folder);
    if (status.state == 0) continue;
    ProcessState& process = tree.emplace_back(current, status.name, status.running_seconds, status.children_seconds);
    const std::string traffic = read_text(folder / "io");
    process.storage_bytes = static_cast<int64_t>(number_in(value_of(traffic, "read_bytes:")));
    process.read_bytes = static_cast<int64_t>(number_in(value_of(traffic, "rchar:")));
    for (const fs::path& thread : entries_of(folder / "task")) {
      ThreadState state = read_thread(thread);
      if (!state.name.empty()) process.threads.push_back(std::move(state));
      const std::string listed = lists_children ? read_text(thread / "children") : "";
      for (const std::string_view child : split(listed, " \n"))
        children.emplace(current, static_cast<int64_t>(number_in(child)));
    }
    for (auto [child, end] = children.equal_range(current); child != end; ++child) {
      if (std::ranges::find(queue, child->second) == queue.end()) queue.push_back(child->second);
    }
  }
  return tree;
}

std::vector<std::string> mapped_files(int64_t id) {
  const std::string table = read_text(folder_of(id) / "maps");
  std::set<std::string_view> paths;
  for (const std::string_view line : split(table, "\n")) {
    const size_t start = line.find(" /");
    if (start != std::string_view::npos && !line.ends_with(" (deleted)")) paths.insert(line.substr(start + 1));
  }
  return {paths.begin(), paths.end()};
}

std::vector<std::string> open_files(int64_t id) {
  std::vector<std::string> paths;
  for (const fs::path& descriptor : entries_of(folder_of(id) / "fd")) {
    std::error_code ignored;
    const fs::path target = fs::read_symlink(descriptor, ignored);
    if (id_of(descriptor) > STDERR_FILENO && target.is_absolute()) paths.push_back(target.string());
  }
  return paths;
}

std::string process_name(int64_t id) { return read_status(folder_of(id)).name; }

std::map<std::string, std::string> process_environment(int64_t id) {
  const std::string text = read_text(folder_of(id) / "environ");
  std::map<std::string, std::string> variables;
  for (const std::string_view entry : split(text, std::string_view("\0", 1))) {
    const size_t equals = entry.find('=');
    if (equals != std::string_view::npos) variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

}  // namespace keel::os
