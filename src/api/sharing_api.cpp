// The functions of sharing.h.
#include <cstring>

#include "api/boundary.h"
#include "api/building.h"
#include "backends/cuda/sharing.h"
#include "keelrt/sharing.h"
#include "os/file_copy.h"

using namespace keel;
using namespace keel::api;

struct KeelrtCopier {
  void copy(std::span<const KeelrtCopy> copies) const {
    const StreamScope scope(*stream);
    for (const KeelrtCopy& each : copies) {
      if (each.bytes > 0) queue(each);
    }
    stream->synchronize();
  }

  void queue(const KeelrtCopy& copy) const {
    const auto bytes = static_cast<int64_t>(copy.bytes);
    const bool to_gpu = !is_host && copy.to_location == KEELRT_DEVICE;
    const bool from_gpu = !is_host && copy.from_location == KEELRT_DEVICE;
    if (to_gpu && from_gpu) {
      stream->copy(copy.to, copy.from, bytes);
    } else if (to_gpu) {
      stream->upload(copy.to, copy.from, bytes);
    } else if (from_gpu) {
      stream->download(copy.to, copy.from, bytes);
    } else {
      std::memmove(copy.to, copy.from, copy.bytes);
    }
  }

  std::unique_ptr<Stream> stream;
  bool is_host;
};

namespace {

int gpu_ordinal(const KeelrtDevice* device) {
  const int ordinal = given(keelrt_device_info(device), "device").ordinal;
  if (ordinal < 0) fail(ErrorCode::Unsupported, "only a GPU shares or pins memory, and this device is the CPU");
  return ordinal;
}

void check_copy(const KeelrtCopy& copy) {
  if (copy.bytes > 0 && (copy.to == nullptr || copy.from == nullptr))
    fail(ErrorCode::InvalidArgument, "a copy of {} bytes has a null address", copy.bytes);
  for (const int32_t location : {copy.to_location, copy.from_location}) {
    if (location != KEELRT_HOST && location != KEELRT_DEVICE)
      fail(ErrorCode::InvalidArgument, "a copy's location is {}, not KEELRT_HOST or KEELRT_DEVICE", location);
  }
}

}  // namespace

KeelrtStatus keelrt_engine_from_file_copy(const char* path, const KeelrtEngineOptions* options, KeelrtEngine** engine) {
  return guarded(
      [&] {
        given(engine, "engine") = nullptr;
        const std::filesystem::path file = &given(path, "path");
        const Options chosen(options);
        *engine = load_engine(read_model_file(os::snapshot_of_file(file), file, chosen.overrides), chosen).release();
      },
      path);
}

KeelrtStatus keelrt_device_export_memory(KeelrtDevice* device, void* data, KeelrtMemoryHandle* handle) {
  return guarded([&] { cuda::export_memory(gpu_ordinal(device), data, given(handle, "handle").bytes); });
}

KeelrtStatus keelrt_device_import_memory(KeelrtDevice* device, const KeelrtMemoryHandle* handle, void** data,
                                         size_t* bytes, KeelrtOwner** owner) {
  return guarded([&] {
    given(owner, "owner") = nullptr;
    const cuda::ImportedMemory imported = cuda::import_memory(gpu_ordinal(device), given(handle, "handle").bytes);
    given(data, "data") = imported.memory.get();
    given(bytes, "bytes") = imported.bytes;
    *owner = new KeelrtOwner{imported.memory, {}};
  });
}

KeelrtStatus keelrt_device_pin_memory(KeelrtDevice* device, void* data, size_t bytes, KeelrtOwner** owner) {
  return guarded([&] {
    given(owner, "owner") = nullptr;
    *owner = new KeelrtOwner{cuda::pin_memory(gpu_ordinal(device), data, bytes), {}};
  });
}

KeelrtStatus keelrt_copier_create(KeelrtEngine* engine, KeelrtCopier** copier) {
  return guarded([&] {
    given(copier, "copier") = nullptr;
    Device& device = given(engine, "engine").device();
    *copier = new KeelrtCopier{device.make_stream(), device.info().is_host};
  });
}

void keelrt_copier_destroy(KeelrtCopier* copier) { delete copier; }

KeelrtStatus keelrt_copier_copy(KeelrtCopier* copier, const KeelrtCopy* copies, size_t count) {
  return guarded([&] {
    const std::span<const KeelrtCopy> all = given(copies, count, "copies");
    for (const KeelrtCopy& copy : all) check_copy(copy);
    given(copier, "copier").copy(all);
  });
}
