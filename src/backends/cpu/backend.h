// The entry point of the CPU back end.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/target.h"

namespace keel::cpu {

// The instruction sets that this build holds, lowest first; docs/internals/cpu.md names them.
std::vector<std::string> built_instruction_sets();

// Fails with DeviceUnavailable if the processor lacks a forced instruction set.
std::unique_ptr<Backend> open_backend(const BackendOptions& options);

}  // namespace keel::cpu
