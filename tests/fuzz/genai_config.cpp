// Reads any bytes as a genai_config.json. Whatever is accepted has sizes that the generation loop can work with.
#include <cstdlib>

#include "base/error.h"
#include "generation/config.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    const keel::generation::Config config = keel::generation::parse_config({data, size});
    if (config.vocabulary < 1 || config.max_length < 1 || config.layers < 0) std::abort();
  } catch (const keel::Error& error) {
    if (error.code() != keel::ErrorCode::InvalidModel && error.code() != keel::ErrorCode::Unsupported) throw;
  }
  return 0;
}
