// Reads any bytes as a .npy, .npz or TensorProto file. Whatever is accepted must be as large as its shape says.
#include <cstdlib>

#include "base/error.h"
#include "tools/common/tensor_files.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace keelrt;
  keelrt_set_host_memory_limit(size_t{64} << 20);
  try {
    for (const tools::HostTensor& tensor : tools::decode_tensors({data, size})) {
      const TensorView view = tensor.view();
      const bool is_whole = tensor.strings ? tensor.strings->size() == view.size()
                                           : view.raw().bytes == view.size() * size_of(view.dtype());
      if (!is_whole) std::abort();
    }
  } catch (const keel::Error& error) {
    if (error.code() != keel::ErrorCode::InvalidArgument) throw;
  }
  return 0;
}
