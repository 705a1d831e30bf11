#include "os/main.h"

namespace keel::os {

void start_program(int& /*count*/, char**& /*words*/) {}

}  // namespace keel::os
