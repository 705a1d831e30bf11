// Transfers between pageable host memory and the GPU through a small ring of pinned chunks, so that the host copies
// one chunk while the bus moves another. One core copies at a fraction of the bus's rate, so a long transfer is shared
// between threads, each with two chunks of its own. The ring is bounded because WSL2 has little pinned memory to give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cuda/device/gpu.h"
#include "base/thread_pool.h"

namespace keel::cuda {

using Event = std::shared_ptr<CUevent_st>;

// These need the context to be current.
Event make_event(CUcontext context, unsigned flags);
// Host memory that kernels can address too; null if the system has none to give.
std::shared_ptr<void> allocate_pinned(CUcontext context, size_t bytes);

// Its functions are those of Stream, and need the context to be current.
class Staging {
 public:
  // The ring suits transfers of up to `longest` bytes, and serves any.
  Staging(CUcontext context, CUstream stream, size_t longest);

  // Whether a transfer of this length would be quicker through a larger ring.
  [[nodiscard]] bool is_small_for(size_t bytes) const;

  void upload(void* device, const void* host, size_t bytes);
  void download(void* host, const void* device, size_t bytes);

 private:
  // The chunks that one thread takes in turn.
  struct Lane {
    size_t first = 0;
    size_t count = 0;
    size_t next_turn = 0;

    [[nodiscard]] size_t chunk(size_t turn) const { return first + (turn % count); }
  };

  [[nodiscard]] bool goes_directly(const void* host, size_t bytes) const;
  [[nodiscard]] bool is_shared(size_t bytes) const;
  void in_lanes(size_t bytes, FunctionRef<void(Lane& lane, size_t start, size_t size)> move);
  [[nodiscard]] std::byte* memory_of(size_t chunk) const;
  void upload_in(Lane& lane, CUdeviceptr device, const std::byte* host, size_t bytes);
  void download_in(const Lane& lane, std::byte* host, CUdeviceptr device, size_t bytes);

  CUcontext context_;
  CUstream stream_;
  size_t chunk_bytes_;
  std::vector<Lane> lanes_;   // for each thread of a shared transfer
  Lane whole_;                // for the others
  std::vector<Event> moved_;  // the end of each chunk's last transfer
  std::shared_ptr<void> ring_;
  std::optional<ThreadTeam> team_;
};

}  // namespace keel::cuda
