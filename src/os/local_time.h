// The time of day where the machine is.
#pragma once

#include <ctime>

namespace keel::os {

// Unlike std::localtime, this is thread-safe.
std::tm local_time();

}  // namespace keel::os
