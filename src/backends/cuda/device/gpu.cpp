#include "backends/cuda/device/gpu.h"

#include <algorithm>
#include <array>

#include "backends/cuda/device/driver_versions.h"
#include "backends/cuda/device/images.h"
#include "base/error.h"
#include "os/memory.h"

namespace keel::cuda {
namespace {

CUdevice find_device(int ordinal) {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorCode::DeviceUnavailable, "there is no cuda:{}: the driver finds {} GPU{}, numbered from 0.{}", ordinal,
         count, count == 1 ? "" : "s", visible_devices_note());
  }
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "open the GPU");
  return device;
}

}  // namespace

GpuProperties query_gpu(int ordinal) {
  const CUdevice device = find_device(ordinal);
  const auto attribute = [device](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "read the GPU's properties");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "read the GPU's name");
  return {.name = name.data(),
          .architecture = (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .shared_bytes_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
          .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)};
}

ContextScope::ContextScope(CUcontext context) { check(driver().cuCtxPushCurrent(context), "select the GPU"); }

ContextScope::~ContextScope() { driver().cuCtxPopCurrent(nullptr); }

Gpu& Gpu::open(int ordinal) {
  static std::mutex mutex;
  // Never destroyed: the driver may shut down before static destructors run.
  static auto* const gpus = new std::map<int, Gpu>;
  const std::scoped_lock lock(mutex);
  return gpus->try_emplace(ordinal, ordinal).first->second;
}

Gpu::Gpu(int ordinal) : properties_(query_gpu(ordinal)) {
  try {
    check(driver().cuDevicePrimaryCtxRetain(&context_, find_device(ordinal)), "create a context");
  } catch (const Error& error) {
    fail(ErrorCode::DeviceUnavailable, "cuda:{} ({}) cannot be used: {}. Another process may hold it or its memory.",
         ordinal, properties_.name, error.what());
  }
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes) const {
  const ContextScope scope(context_);
  const auto size = static_cast<size_t>(std::max<int64_t>(bytes, 1));
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, size);
  size_t available = 0;
  size_t total = 0;
  if (result != CUDA_SUCCESS && driver().cuMemGetInfo(&available, &total) == CUDA_SUCCESS &&
      (result == CUDA_ERROR_OUT_OF_MEMORY || size > total)) {
    fail(ErrorCode::OutOfMemory, "the {} is out of memory: {} more are needed, and {} of its {} are free",
         properties_.name, os::size_text(static_cast<int64_t>(size)), os::size_text(static_cast<int64_t>(available)),
         os::size_text(static_cast<int64_t>(total)));
  }
  check(result, "allocate GPU memory");
  return owned(context_, std::bit_cast<void*>(address),
               [](void* memory) { driver().cuMemFree(device_address(memory)); });
}

Module Gpu::load(const char* image, std::string_view what) const {
  const ContextScope scope(context_);
  std::array<char, 1024> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const CUresult result = driver().cuModuleLoadDataEx(&module, image, options.size(), options.data(), values.data());
  if (int version = 0;
      result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION && driver().cuDriverGetVersion(&version) == CUDA_SUCCESS) {
    fail(ErrorCode::DeviceUnavailable, "{}", why_ptx_is_refused(version, CUDA_VERSION));
  }
  check(result, formatted("load {}{}", what, log[0] == 0 ? "" : formatted(" ({})", log.data())));
  return owned(context_, module, driver().cuModuleUnload);
}

Function Gpu::function(const Module& module, const std::string& name) const {
  const ContextScope scope(context_);
  const std::string action = formatted("load the kernel {}", name);
  CUfunction handle = nullptr;
  check(driver().cuModuleGetFunction(&handle, module.get(), name.c_str()), action);
  int static_bytes = 0;
  check(driver().cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle), action);
  check(driver().cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    properties_.shared_bytes_per_block - static_bytes),
        action);
  // The source's architecture counts, not the GPU's: older PTX that the driver compiles for a new GPU has no wait.
  int source_architecture = 0;
  check(driver().cuFuncGetAttribute(&source_architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, handle), action);
  return {.handle = handle, .context = context_, .waits = source_architecture >= 90, .module = module};
}

void Gpu::prefer_shared_bytes(const Function& function, int64_t bytes) const {
  const ContextScope scope(context_);
  const int64_t percent = std::min<int64_t>(100 * bytes / properties_.shared_bytes_per_multiprocessor, 100);
  check(driver().cuFuncSetAttribute(function.handle, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                    static_cast<int>(percent)),
        "set a kernel's share of the L1 cache");
}

Function Gpu::function(const std::string& family, Tier tier, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  Module& module = families_[{family, tier}];
  if (!module) {
    const std::vector<Image> images = images_in_build();
    const auto image =
        std::ranges::find_if(images, [&](const Image& each) { return each.family == family && each.tier == tier; });
    ensure(image != images.end(), formatted("this build has no {} kernels for the tier in use", family));
    module = load(image->fatbin, formatted("the {} kernels", family));
  }
  return function(module, name);
}

}  // namespace keel::cuda
