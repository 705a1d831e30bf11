#include "backends/cuda/sharing.h"

#include <algorithm>

#include "backends/cuda/device/gpu.h"
#include "base/error.h"
#include "os/library.h"
#include "os/platform.h"

namespace keel::cuda {
namespace {

static_assert(sizeof(CUipcMemHandle) == kMemoryHandleBytes);

// These are not in Driver, so that a driver which lacks them still runs engines. The library is open by now.
template <class Function>
Function find_function(const char* symbol) {
  void* found = os::Library(os::kCudaLibrary).find(symbol);
  if (found == nullptr) fail(ErrorCode::Unsupported, "the NVIDIA driver library lacks {}", symbol);
  return reinterpret_cast<Function>(found);
}

#define KEEL_QUOTE(symbol) #symbol
#define KEEL_FIND(name) find_function<decltype(&::name)>(KEEL_QUOTE(name))

// A refusal of the caller's memory or handle is no fault of the GPU.
void check_given(CUresult result, std::string_view action) {
  try {
    check(result, action);
  } catch (const Error& error) {
    throw Error(error.code() == ErrorCode::DeviceFailure ? ErrorCode::InvalidArgument : error.code(), error.what());
  }
}

}  // namespace

void export_memory(int ordinal, void* memory, std::span<char, kMemoryHandleBytes> handle) {
  const ContextScope scope(Gpu::open(ordinal).context());
  CUipcMemHandle made{};
  check_given(KEEL_FIND(cuIpcGetMemHandle)(&made, device_address(memory)), "make a CUDA IPC handle");
  std::ranges::copy(made.reserved, handle.begin());
}

ImportedMemory import_memory(int ordinal, std::span<const char, kMemoryHandleBytes> handle) {
  CUcontext context = Gpu::open(ordinal).context();
  const ContextScope scope(context);
  const auto close = KEEL_FIND(cuIpcCloseMemHandle);
  CUipcMemHandle given{};
  std::ranges::copy(handle, given.reserved);
  CUdeviceptr address = 0;
  check_given(KEEL_FIND(cuIpcOpenMemHandle)(&address, given, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
              "open the CUDA IPC handle");
  ImportedMemory imported{
      owned(context, std::bit_cast<void*>(address), [close](void* memory) { close(device_address(memory)); })};
  CUdeviceptr start = 0;
  check_given(KEEL_FIND(cuMemGetAddressRange)(&start, &imported.bytes, address), "find the shared memory's size");
  imported.bytes -= address - start;
  return imported;
}

std::shared_ptr<void> pin_memory(int ordinal, void* memory, size_t bytes) {
  CUcontext context = Gpu::open(ordinal).context();
  const ContextScope scope(context);
  const auto unpin = KEEL_FIND(cuMemHostUnregister);
  check_given(KEEL_FIND(cuMemHostRegister)(memory, bytes, CU_MEMHOSTREGISTER_PORTABLE), "pin host memory");
  return owned(context, memory, unpin);
}

}  // namespace keel::cuda
