// Memory that a GPU shares with other processes, and host memory that it pins for them.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace keel::cuda {

constexpr size_t kMemoryHandleBytes = 64;

struct ImportedMemory {
  std::shared_ptr<void> memory;
  size_t bytes = 0;
};

void export_memory(int ordinal, void* memory, std::span<char, kMemoryHandleBytes> handle);
ImportedMemory import_memory(int ordinal, std::span<const char, kMemoryHandleBytes> handle);

// For every GPU, until the result is released.
std::shared_ptr<void> pin_memory(int ordinal, void* memory, size_t bytes);

}  // namespace keel::cuda
