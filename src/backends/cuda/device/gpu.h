// One GPU: its primary context and its precompiled code. Both last until the process ends, as they do under the CUDA
// runtime, so memory and kernels may be released at any time from any thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "backends/cuda/device/driver.h"
#include "nvidia/architectures.h"

namespace keel::cuda {

using nvidia::Tier;

struct GpuProperties {
  std::string name;
  int architecture = 0;  // the compute capability times ten
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
  int shared_bytes_per_multiprocessor = 0;
  int l2_bytes = 0;
};

// Needs no context. Fails with DeviceUnavailable if there is no such GPU.
GpuProperties query_gpu(int ordinal);

// Makes a context current, and restores whichever the program had.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
};

// Owns a driver object. `release` runs with the context current; failures, as after the driver has shut down, are
// ignored.
template <class T, class Release>
std::shared_ptr<T> owned(CUcontext context, T* object, Release release) {
  return {object, [context, release](T* doomed) {
            if (driver().cuCtxPushCurrent(context) != CUDA_SUCCESS) return;
            release(doomed);
            driver().cuCtxPopCurrent(nullptr);
          }};
}

using Module = std::shared_ptr<CUmod_st>;

// A loaded kernel. It may be launched with all the dynamic shared memory that the GPU allows.
struct Function {
  CUfunction handle = nullptr;
  CUcontext context = nullptr;
  bool waits = false;  // it was compiled with the wait of launch_order.cuh, so it may start early
  Module module;
};

// Thread-safe.
class Gpu {
 public:
  static Gpu& open(int ordinal);

  explicit Gpu(int ordinal);

  [[nodiscard]] CUcontext context() const { return context_; }
  [[nodiscard]] const GpuProperties& properties() const { return properties_; }

  [[nodiscard]] std::shared_ptr<void> allocate(int64_t bytes) const;
  // `image` is a fatbin, or PTX that ends with a zero byte.
  [[nodiscard]] Module load(const char* image, std::string_view what) const;
  [[nodiscard]] Function function(const Module& module, const std::string& name) const;
  // Loads the family's fatbin if this is its first use.
  Function function(const std::string& family, Tier tier, const std::string& name);
  // Has a multiprocessor that starts the kernel set this much of its L1 cache aside as shared memory. It can change
  // that only when it is idle, so the next kernel starts early only if its blocks fit too.
  void prefer_shared_bytes(const Function& function, int64_t bytes) const;

 private:
  GpuProperties properties_;
  CUcontext context_ = nullptr;
  std::mutex mutex_;
  std::map<std::pair<std::string, Tier>, Module> families_;
};

}  // namespace keel::cuda
