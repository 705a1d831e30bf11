// Whole files in and out. A failure names the cause; the caller names the file.
#pragma once

#include <filesystem>
#include <string>

#include "base/os_file.h"

namespace keelrt::cli {

std::string read_file(const std::filesystem::path& path);

using keel::os::check_replaceable;
using keel::os::replace_file;

}  // namespace keelrt::cli
