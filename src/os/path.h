// Where a path leads. On Windows, std::filesystem neither follows links nor keeps the \\server\share of a path.
#pragma once

#include <filesystem>
#include <system_error>

namespace keel::os {

// As std::filesystem::canonical: absolute and without links. The file must exist.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);

// The same for a file that need not exist. If that cannot be worked out, it is the path as given.
std::filesystem::path destination(const std::filesystem::path& path);

// What to hand to the standard library or the system. Windows takes a long path only if it is marked with \\?\ first.
std::filesystem::path system_path(const std::filesystem::path& path);

// Whether writing to the one would overwrite the other. Neither need exist.
bool is_same_place(const std::filesystem::path& a, const std::filesystem::path& b);

}  // namespace keel::os
