#include "backends/cuda/device/driver.h"

#include "backends/cuda/device/driver_versions.h"
#include "base/error.h"
#include "os/library.h"
#include "os/nvidia_presence.h"
#include "os/platform.h"

namespace keel::cuda {
namespace {

// This is for failures that a missing card explains. A driver that answers is believed over the system's files.
void refuse_without_card() {
  if (!os::may_have_nvidia_gpu()) fail(ErrorCode::DeviceUnavailable, "{}", os::kNoNvidiaGpu);
}

os::Library open_library() {
  os::Library library(os::kCudaLibrary);
  if (library.is_open()) return library;
  if (os::kIsWindows) {
    refuse_without_card();
    fail(ErrorCode::DeviceUnavailable, "the NVIDIA driver library cannot be opened ({}). Install the NVIDIA driver.",
         library.failure());
  }
  os::Library from_windows("/usr/lib/wsl/lib/libcuda.so.1");
  if (from_windows.is_open()) return from_windows;
  refuse_without_card();
  fail(ErrorCode::DeviceUnavailable, "the NVIDIA driver library cannot be opened ({}). {}", library.failure(),
       os::has_wsl_gpu()                     ? "Under WSL2, install the NVIDIA driver in Windows, not in Linux."
       : os::read_system_kind().in_container ? "Pass the GPU into the container (docker run --gpus all)."
                                             : "Install the NVIDIA driver.");
}

template <class Function>
void bind_symbol(const os::Library& library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(library.find(name));
  if (function == nullptr) {
    fail(ErrorCode::DeviceUnavailable, "the NVIDIA driver library lacks {}. Reinstall or update the driver.", name);
  }
}

std::string describe(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (functions.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      functions.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return formatted("CUDA error {}", static_cast<int>(result));
  }
  return formatted("{} ({})", text, name);
}

void require_version(const os::Library& library) {
  decltype(&cuDriverGetVersion) get_version = nullptr;
  bind_symbol(library, "cuDriverGetVersion", get_version);
  int version = 0;
  if (get_version(&version) == CUDA_ERROR_STUB_LIBRARY) {
    refuse_without_card();
    fail(ErrorCode::DeviceUnavailable,
         "libcuda.so.1 is the CUDA toolkit's stub, not the driver. Take its stubs folder off the library path.");
  }
  require_driver(version, CUDA_VERSION, fatbin_compression());
}

// The driver's answer to every call in such a child, cuInit included.
void refuse_after_fork(CUresult result) {
  if (result != CUDA_ERROR_NOT_INITIALIZED) return;
  fail(ErrorCode::DeviceUnavailable,
       "CUDA cannot be used in the child of a fork, since the parent had already started it. Fork before the first use "
       "of the GPU, or start new processes instead (in Python, multiprocessing's \"spawn\" method).");
}

Driver load() {
  const os::Library library = open_library();
  require_version(library);

  Driver functions;
#define KEEL_QUOTE(symbol) #symbol
#define KEEL_BIND(name) bind_symbol(library, KEEL_QUOTE(name), functions.name);
  KEEL_DRIVER_FUNCTIONS(KEEL_BIND)
#undef KEEL_BIND
#undef KEEL_QUOTE
  bind_symbol(library, "cuEventElapsedTime", functions.event_milliseconds);

  const CUresult result = functions.cuInit(0);
  refuse_after_fork(result);
  if (result == CUDA_ERROR_NO_DEVICE) {
    refuse_without_card();
    fail(ErrorCode::DeviceUnavailable, "the NVIDIA driver finds no GPU.{}", visible_devices_note());
  }
  if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) {
    fail(ErrorCode::DeviceUnavailable,
         "the NVIDIA driver library and its kernel module have different versions. Reboot to finish the update.");
  }
  if (result != CUDA_SUCCESS) {
    fail(ErrorCode::DeviceUnavailable, "the NVIDIA driver does not start: {}.{}", describe(functions, result),
         visible_devices_note());
  }
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = load();
  return functions;
}

void require_driver_library() { require_version(open_library()); }

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  refuse_after_fork(result);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::OutOfMemory : ErrorCode::DeviceFailure, "cannot {}: {}", action,
       describe(driver(), result));
}

std::string visible_devices_note() {
  const auto visible = os::environment_variable("CUDA_VISIBLE_DEVICES");
  if (!visible) return {};
  return formatted(" CUDA_VISIBLE_DEVICES is \"{}\", which hides every GPU that it does not list.", *visible);
}

}  // namespace keel::cuda
