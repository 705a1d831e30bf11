// What a program's main() does first, so that its arguments and its output are UTF-8 under every system.
#pragma once

namespace keel::os {

// Gives `count` and `words` new values if need be, which last until the process ends.
void start_program(int& count, char**& words);

}  // namespace keel::os
