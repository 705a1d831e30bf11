// The functions of device.h.
#include <map>
#include <mutex>
#include <optional>

#include "api/boundary.h"
#include "backends/cuda/gpus.h"
#include "keelrt/device.h"
#include "session/io/call.h"
#include "session/io/copier.h"
#include "session/options.h"

using namespace keel;
using namespace keel::api;

struct KeelrtDevice {
  KeelrtDevice(std::shared_ptr<Device> opened, int ordinal)
      : device(std::move(opened)), small_tensors(device, ordinal) {
    const DeviceInfo& about = device->info();
    info = {about.id.c_str(), about.name.c_str(), about.kernels.c_str(), about.is_host ? -1 : ordinal,
            about.has_tf32 ? 1 : 0};
  }

  void wait(std::optional<void*> stream) const {
    if (info.ordinal >= 0) cuda::wait_for(info.ordinal, stream);
  }

  std::shared_ptr<Device> device;
  OutputMemory small_tensors;
  KeelrtDeviceInfo info{};
  Copier copier;
};

namespace {

KeelrtDevice& open_device(const char* name) {
  const KeelrtEngineOptions raw{.struct_size = sizeof(KeelrtEngineOptions), .device = name};
  const Options options(&raw);
  const std::shared_ptr<Device> device = choose_backend(options).backend->device();

  static std::mutex mutex;
  // Never destroyed: the driver may shut down before static destructors run.
  static auto* const devices = new std::map<std::string, KeelrtDevice>;
  const std::scoped_lock lock(mutex);
  return devices->try_emplace(device->info().id, device, options.gpu.ordinal).first->second;
}

}  // namespace

int keelrt_has_gpu() {
  try {
    return cuda::has_gpu() ? 1 : 0;
  } catch (const std::exception&) {
    return 0;
  }
}

KeelrtStatus keelrt_gpu_count(int32_t* count) {
  return guarded([&] {
    given(count, "count") = 0;
    *count = cuda::count_gpus();
  });
}

KeelrtStatus keelrt_device_open(const char* name, KeelrtDevice** device) {
  return guarded([&] {
    given(device, "device") = nullptr;
    *device = &open_device(name);
  });
}

const KeelrtDeviceInfo* keelrt_device_info(const KeelrtDevice* device) {
  return device != nullptr ? &device->info : nullptr;
}

KeelrtStatus keelrt_device_allocate(KeelrtDevice* device, KeelrtTensor* tensor) {
  // Nothing ever gives back the blocks that a device keeps, so they are only small ones, such as a step's token ids.
  constexpr int64_t kLargestKept = int64_t{64} << 10;
  return guarded([&] {
    const KeelrtDevice& opened = given(device, "device");
    bytes_needed(given(tensor, "tensor")) <= kLargestKept ? allocate(*tensor, opened.small_tensors)
                                                          : allocate(*tensor, *opened.device);
  });
}

KeelrtStatus keelrt_device_copy(KeelrtDevice* device, const KeelrtTensor* from, KeelrtTensor* to) {
  return guarded([&] {
    KeelrtDevice& opened = given(device, "device");
    opened.copier.copy(*opened.device, given(to, "to"), given(from, "from"));
  });
}

KeelrtStatus keelrt_device_wait_for_stream(KeelrtDevice* device, void* stream) {
  return guarded([&] { given(device, "device").wait(stream); });
}

KeelrtStatus keelrt_device_wait(KeelrtDevice* device) {
  return guarded([&] { given(device, "device").wait(std::nullopt); });
}
