// Which of a session's providers are tried, in which order, and when the next one may stand in.
#pragma once

#include <vector>

#include "ort_options/provider_options.h"

namespace keel::ort_options {

struct Attempt {
  ProviderChoice choice;
  // If its device is unavailable, the next attempt is made. Otherwise that is the session's error.
  bool may_fall_back = false;
};

// The first attempt that works is used. There is at least one, and the last may not fall back.
std::vector<Attempt> attempts_for(std::vector<ProviderChoice> listed, const Entries& session_config);

}  // namespace keel::ort_options
