// A string that each thread has for itself, until it ends.
#pragma once

#include <string>

namespace keel::os {

std::string& thread_text();

}  // namespace keel::os
