// Whether a test that finds no GPU fails instead of being skipped.
#pragma once

#include <cstdlib>
#include <string_view>

namespace keel::test {

inline bool requires_gpu() {
  const char* value = std::getenv("KEELRT_REQUIRE_GPU");
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace keel::test
