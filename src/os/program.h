// The running program's own file, and handing the process over to another program.
#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace keel::os {

// With links resolved.
std::filesystem::path own_program();

// The process goes on as `program`, with the same streams and the same process id. Fails with the system's reason.
[[noreturn]] void become(const std::filesystem::path& program, std::span<const std::string> arguments);

}  // namespace keel::os
