// Shared libraries that a program for Windows loads only when it first needs them, so that it starts without them.
#pragma once

#include <string>

namespace keel::os {

// Loads the DLL of that name from the program's folder, and gives the system's reason if it cannot. A call into one
// that is not loaded would end the process. Other systems load every library at the start.
#ifdef _WIN32
std::string load_delayed_library(const char* name);
#else
inline std::string load_delayed_library(const char* /*name*/) { return {}; }
#endif

}  // namespace keel::os
