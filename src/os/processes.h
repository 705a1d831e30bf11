// What running processes do, read from outside them. A process may end at any moment, so none of this fails: whatever
// cannot be read is left empty.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace keel::os {

// The times are totals since the thread began.
struct ThreadState {
  int64_t id = 0;  // the first thread has its process's
  std::string name;
  double running_seconds = 0;
  double queued_seconds = 0;  // ready to run, but without a CPU
  bool waits_for_storage = false;
};

struct ProcessState {
  int64_t id = 0;
  std::string name;
  double running_seconds = 0;   // of all its threads, those that have ended too
  double children_seconds = 0;  // of its children that have ended
  int64_t storage_bytes = 0;    // read from a disk, and not from the cache
  int64_t read_bytes = 0;       // from any file or pipe
  std::vector<ThreadState> threads;
  bool has_loaded_driver = false;  // NVIDIA's; read only on Windows, whose threads do not show a CUDA context
};

int64_t own_process_id();

// The process and its descendants, parents first.
std::vector<ProcessState> read_process_tree(int64_t id);

// The paths of the files in its address space, and of those that it has open.
std::vector<std::string> mapped_files(int64_t id);
std::vector<std::string> open_files(int64_t id);

std::string process_name(int64_t id);
// As it was when the process started.
std::map<std::string, std::string> process_environment(int64_t id);

}  // namespace keel::os
