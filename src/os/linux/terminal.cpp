#include "os/terminal.h"

#include <unistd.h>

namespace keel::os {

bool errors_go_to_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace keel::os
