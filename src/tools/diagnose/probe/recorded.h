// Probe data from a file in the place of the machine's. $KEELRT_PROBE_DATA names a report of `keelrt doctor --json`, or
// any part of one; a part that it lacks is probed for real.
#pragma once

#include <optional>

#include "base/function_ref.h"
#include "tools/diagnose/json_fields.h"

namespace keelrt::diagnose {

// Calls `take` with the part, if there is one. Fails, naming the file, if that or the file cannot be read.
void with_recorded(const char* key, keel::FunctionRef<void(const Json&)> take);

template <class Part>
std::optional<Part> recorded(const char* key) {
  std::optional<Part> part;
  with_recorded(key, [&](const Json& json) { part = json.get<Part>(); });
  return part;
}

}  // namespace keelrt::diagnose
