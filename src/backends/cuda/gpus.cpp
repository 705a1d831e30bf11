#include "backends/cuda/gpus.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "backends/cuda/device/gpu.h"
#include "base/error.h"
#include "os/library.h"
#include "os/platform.h"

namespace keel::cuda {
namespace {

std::optional<int> count_with_nvml() {
  const os::Library nvml(os::has_wsl_gpu() ? "/usr/lib/wsl/lib/libnvidia-ml.so.1" : os::kNvmlLibrary);
  if (!nvml.is_open()) return std::nullopt;
  const auto start = reinterpret_cast<int (*)()>(nvml.find("nvmlInit_v2"));
  const auto get_count = reinterpret_cast<int (*)(unsigned*)>(nvml.find("nvmlDeviceGetCount_v2"));
  const auto stop = reinterpret_cast<int (*)()>(nvml.find("nvmlShutdown"));
  if (start == nullptr || get_count == nullptr || stop == nullptr || start() != 0) return std::nullopt;
  unsigned count = 0;
  const bool counted = get_count(&count) == 0;
  stop();
  return counted ? std::optional<int>(count) : std::nullopt;
}

// NVML ignores CUDA_VISIBLE_DEVICES. The driver reads that list up to its first entry that names no GPU.
bool is_any_visible(int count) {
  const std::optional<std::string> list = os::environment_variable("CUDA_VISIBLE_DEVICES");
  if (!list || list->starts_with("GPU-") || list->starts_with("MIG-")) return count > 0;
  const std::string first = list->substr(std::min(list->find_first_not_of(' '), list->size()));
  int ordinal = -1;
  std::from_chars(first.data(), first.data() + first.size(), ordinal);
  return ordinal >= 0 && ordinal < count;
}

}  // namespace

bool has_gpu() {
  require_driver_library();
  const std::optional<int> count = count_with_nvml();
  return count ? is_any_visible(*count) : count_gpus() > 0;
}

int count_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  if (count == 0) fail(ErrorCode::DeviceUnavailable, "the NVIDIA driver finds no GPU.{}", visible_devices_note());
  return count;
}

void wait_for(int ordinal, std::optional<void*> stream) {
  const ContextScope scope(Gpu::open(ordinal).context());
  check(stream ? driver().cuStreamSynchronize(static_cast<CUstream>(*stream)) : driver().cuCtxSynchronize(),
        "wait for the caller's work on the GPU");
}

}  // namespace keel::cuda
