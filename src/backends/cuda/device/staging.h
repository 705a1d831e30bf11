// Transfers between pageable host memory and the GPU through a small ring of pinned chunks, so that the host copies
// one chunk while the bus moves another. The ring is bounded because WSL2 has little pinned memory to give.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/cuda/device/gpu.h"

namespace keel::cuda {

using Event = std::shared_ptr<CUevent_st>;

// These need the context to be current.
Event make_event(CUcontext context, unsigned flags);
// Host memory that kernels can address too; null if the system has none to give.
std::shared_ptr<void> allocate_pinned(CUcontext context, size_t bytes);

// Its functions are those of Stream, and need the context to be current.
class Staging {
 public:
  // A stream that only reads sizes, as most pieces of a model do, gets by with small chunks.
  static constexpr size_t kSmallChunkBytes = size_t{4} << 10;
  static constexpr size_t kLargeChunkBytes = size_t{512} << 10;

  Staging(CUcontext context, CUstream stream, size_t chunk_bytes);

  void upload(void* device, const void* host, size_t bytes);
  void download(void* host, const void* device, size_t bytes);

 private:
  static constexpr size_t kChunks = 8;

  [[nodiscard]] bool goes_directly(const void* host, size_t bytes) const;
  [[nodiscard]] std::byte* chunk(size_t turn) const;
  [[nodiscard]] CUevent moved(size_t turn) const { return moved_[turn % kChunks].get(); }

  CUstream stream_;
  size_t chunk_bytes_;
  std::shared_ptr<void> ring_;
  std::array<Event, kChunks> moved_;  // the end of each chunk's last transfer
  size_t next_turn_ = 0;
};

}  // namespace keel::cuda
