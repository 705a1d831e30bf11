// Where memory is, and allocators.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "keelrt/device.h"
#include "onnxruntime_c/abi.h"

struct OrtArenaCfg {
  size_t most_bytes = 0;  // 0 for no limit
};

struct OrtMemoryInfo {
  enum class Kind { Cpu, Cuda, CudaPinned };  // The last is ordinary host memory here.

  Kind kind = Kind::Cpu;
  int id = 0;
  OrtAllocatorType allocator_type = OrtDeviceAllocator;
  OrtMemType memory_type = OrtMemTypeDefault;

  [[nodiscard]] bool is_on_gpu() const { return kind == Kind::Cuda; }
  // As KeelRT names it.
  [[nodiscard]] std::string device() const { return is_on_gpu() ? "cuda:" + std::to_string(id) : "cpu"; }
};

namespace keel::compat {

constexpr uint32_t kNvidiaVendor = 0x10de;  // its PCI number

// Fails with the reason if that device cannot be used.
KeelrtDevice* open_device(const OrtMemoryInfo& memory);

// Uninitialised, and never null.
std::shared_ptr<void> allocate(const OrtMemoryInfo& memory, size_t bytes);
std::shared_ptr<void> allocate(OrtAllocator& allocator, size_t bytes);

const OrtMemoryInfo& memory_of(const OrtAllocator& allocator);

// It is never released.
OrtAllocator& host_allocator();

// Host memory for the caller, who frees it through the allocator, or null for no bytes.
void* hand_out_bytes(OrtAllocator& allocator, size_t bytes);

// An array that is freed again unless it is released to the caller.
template <class T>
auto hand_out_array(OrtAllocator& allocator, size_t count) {
  const auto free = [&allocator](T* array) { allocator.Free(&allocator, array); };
  return std::unique_ptr<T[], decltype(free)>(static_cast<T*>(hand_out_bytes(allocator, count * sizeof(T))), free);
}

// Ends with a null character.
char* hand_out_text(OrtAllocator& allocator, std::string_view text);

}  // namespace keel::compat
