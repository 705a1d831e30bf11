#include "session/arguments.h"

#include <algorithm>
#include <cstring>

namespace keel::session {

void copy_versioned(void* to, size_t size, const void* from, size_t given_size) {
  if (given_size < sizeof(given_size)) fail(ErrorCode::InvalidArgument, "the options' struct_size is not set");
  const std::string_view bytes(static_cast<const char*>(from), given_size);
  if (bytes.find_first_not_of('\0', size) != std::string_view::npos) {
    fail(ErrorCode::InvalidArgument, "the options set a field that this release, {}, does not have; check struct_size",
         KEELRT_VERSION);
  }
  std::memcpy(to, from, std::min(given_size, size));
}

}  // namespace keel::session
