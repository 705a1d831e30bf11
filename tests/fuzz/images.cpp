// Decodes any bytes as an image. Whatever is accepted must fill the picture that it claims.
#include <cstdlib>

#include "tools/images/decoders.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace keelrt::tools::images;
  Size claimed;
  const auto admit = [&](Size found) {
    if (found.height * found.width > 1 << 16) keelrt::tools::reject("it is too large");
    claimed = found;
  };
  const auto whole = [](Size stored, Orientation /*orientation*/) { return Region{0, 0, stored}; };
  try {
    if (Canvas canvas; decode_image({data, size}, {admit, whole}, canvas).size != claimed) std::abort();
  } catch (const keel::Error& error) {
    if (error.code() != keel::ErrorCode::InvalidArgument) throw;
  }
  return 0;
}
