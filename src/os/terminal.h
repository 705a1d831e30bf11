// Where the process's messages go.
#pragma once

namespace keel::os {

// Whether standard error is a terminal, on which a line can be redrawn.
bool errors_go_to_terminal();

}  // namespace keel::os
