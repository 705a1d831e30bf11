// The CUDA back end of a build made without the CUDA toolkit.
#include "backends/cuda/backend.h"
#include "backends/cuda/gpus.h"
#include "backends/cuda/sharing.h"

namespace keel::cuda {
namespace {

[[noreturn]] void fail_absent() {
  fail(ErrorCode::DeviceUnavailable,
       "this build has no CUDA back end. Rebuild with the CUDA toolkit's nvcc on the PATH and -DKEELRT_CUDA=ON.");
}

}  // namespace

std::vector<std::string> built_tiers() { return {}; }

std::unique_ptr<Backend> open_backend(const BackendOptions& /*options*/) { fail_absent(); }

std::unique_ptr<Target> make_offline_target(const BackendOptions& /*options*/) { fail_absent(); }

bool has_gpu() { return false; }

int count_gpus() { fail_absent(); }

void wait_for(int /*ordinal*/, std::optional<void*> /*stream*/) { fail_absent(); }

void export_memory(int /*ordinal*/, void* /*memory*/, std::span<char, kMemoryHandleBytes> /*handle*/) { fail_absent(); }

ImportedMemory import_memory(int /*ordinal*/, std::span<const char, kMemoryHandleBytes> /*handle*/) { fail_absent(); }

std::shared_ptr<void> pin_memory(int /*ordinal*/, void* /*memory*/, size_t /*bytes*/) { fail_absent(); }

}  // namespace keel::cuda
