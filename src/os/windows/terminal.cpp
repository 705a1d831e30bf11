#include "os/terminal.h"
#include "os/windows/system.h"

namespace keel::os {

// isatty() is true of NUL too.
bool errors_go_to_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) != 0;
}

}  // namespace keel::os
