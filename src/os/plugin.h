// Shared libraries that a user names, to extend the program.
#pragma once

#include <filesystem>

namespace keel::os {

// A bare file name is searched for in the system's way. Returns the system's handle, or fails with its reason.
void* open_plugin(const std::filesystem::path& path);

// A null handle stands for the program itself. Null if there is no such symbol.
void* find_in_plugin(void* handle, const char* symbol);

}  // namespace keel::os
