// Whole files in and out. A failure names the cause; the caller names the file.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

#include "os/file.h"

namespace keelrt::tools {

std::string read_file(const std::filesystem::path& path);

// For a name that the command chose by itself: fails, with `advice`, if another program's file has that name. Ours
// start with one of `openings`, or with a part of it if they were cut short.
void check_is_ours(const std::filesystem::path& path, std::initializer_list<std::string_view> openings,
                   std::string_view advice);

using keel::os::check_replaceable;
using keel::os::replace_file;

}  // namespace keelrt::tools
