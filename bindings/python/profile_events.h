// The events of a session's profile, for keelrt._profiling.
#pragma once

#include "python/objects.h"

namespace keelrt::python {

void define_profile_events(nb::module_& module);

}  // namespace keelrt::python
