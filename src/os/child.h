// Runs another program in the place of this one, as far as its user can tell: with the same terminal, signals and end.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/function_ref.h"

namespace keel::os {

enum class ChildOutput : std::uint8_t { Same, ToErrors };

// Statuses, as a shell gives them.
constexpr int kCannotStart = 126;
constexpr int kNotFound = 127;
constexpr int kFirstSignalStatus = 128;

struct Ending {
  int status = 0;
  int signal = 0;       // that killed it
  std::string failure;  // why it did not start
};

// Searches the PATH, and waits for the program. Signals that are sent to this process meanwhile go to it, and its
// orphans become this process's children. Call it before any thread starts; `prepare` may start threads, and runs just
// before the program.
Ending run_child(const std::vector<std::string>& command, ChildOutput output, FunctionRef<void()> prepare);

// Kills this process with the signal, without a core dump, so that its parent sees what the child's would have.
void end_by_signal(int signal);

}  // namespace keel::os
