// Reads any bytes as a library, an archive, a fatbin or a cubin. The images that are found must fit in the file.
#include <cstdlib>

#include "base/error.h"
#include "nvidia/drivers.h"
#include "tools/diagnose/gpu_code/support.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace keelrt::diagnose;
  try {
    const GpuCode code = read_gpu_code({data, size});
    uint64_t stored = 0;
    for (const ImageTotal& total : totals_of(code.fatbins)) stored += total.stored_bytes;
    const Support support = support_of(code.fatbins, 90, 12040);
    if (stored > size || support.native + support.by_jit + support.lacking != std::ssize(code.fatbins)) std::abort();
    keel::nvidia::driver_text(least_cuda(code.fatbins, ImageKind::Ptx));
  } catch (const keel::Error& error) {
    if (error.code() != keel::ErrorCode::InvalidArgument) throw;
  }
  return 0;
}
