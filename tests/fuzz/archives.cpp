// Reads any bytes as the body of an engine file and of a timing cache, since a checksum stops only accidents.
#include <string_view>

#include "archive/engine_file.h"
#include "archive/timing_cache.h"
#include "base/error.h"

namespace {

template <class Read>
void accept_or_refuse(const Read& read) {
  try {
    read();
  } catch (const keel::Error& error) {
    if (error.code() == keel::ErrorCode::Internal) throw;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view body(data, size);
  accept_or_refuse([&] { keel::archive::read_engine_body({body, nullptr}); });
  accept_or_refuse([&] { keel::archive::read_timing_cache_body(body); });
  return 0;
}
