// Writing whole files safely. A failure names the cause; the caller names the file.
#pragma once

#include <filesystem>
#include <ostream>

#include "base/function_ref.h"

namespace keel::os {

// Fails for the common reasons that replace_file() would, so that no long run is wasted.
void check_replaceable(const std::filesystem::path& path);

// `path` gets everything that `write` writes, or stays as it was, even if the machine stops. Of two writers, the later
// one's file stays.
void replace_file(const std::filesystem::path& path, FunctionRef<void(std::ostream&)> write);

// Within one file system, and over any file that is there.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);

// Calls `work` while no other thread or process is in this function for a file of the same folder. Where the file
// system has no locks, it calls it at once.
void with_folder_locked(const std::filesystem::path& file, FunctionRef<void()> work);

}  // namespace keel::os
