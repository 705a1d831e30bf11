// Whole files in memory. Unlike a mapping, a copy stays readable whatever is done to its file.
#pragma once

#include <filesystem>

#include "base/os_mapped_file.h"

namespace keel::os {

// Fails with NoSuchFile and the reason, as also if the file is written to meanwhile.
SharedBytes copy_of_file(const std::filesystem::path& path);

}  // namespace keel::os
