// Whole files in and out. A failure names the cause; the caller names the file.
#pragma once

#include <filesystem>
#include <ostream>
#include <string>

#include "base/function_ref.h"

namespace keelrt::cli {

std::string read_file(const std::filesystem::path& path);

// Fails for the common reasons that replace_file() would, so that no long run is wasted.
void check_replaceable(const std::filesystem::path& path);

// `path` gets everything that `write` writes, or stays as it was.
void replace_file(const std::filesystem::path& path, keel::FunctionRef<void(std::ostream&)> write);

}  // namespace keelrt::cli
