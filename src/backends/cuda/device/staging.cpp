#include "backends/cuda/device/staging.h"

#include <algorithm>
#include <cstring>

namespace keel::cuda {

Event make_event(CUcontext context, unsigned flags) {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, flags), "create a CUDA event");
  return owned(context, event, driver().cuEventDestroy);
}

std::shared_ptr<void> allocate_pinned(CUcontext context, size_t bytes) {
  void* memory = nullptr;
  const CUresult result = driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocate pinned host memory");
  return owned(context, memory, driver().cuMemFreeHost);
}

Staging::Staging(CUcontext context, CUstream stream, size_t chunk_bytes)
    : stream_(stream), chunk_bytes_(chunk_bytes), ring_(allocate_pinned(context, kChunks * chunk_bytes)) {
  for (Event& event : moved_) event = make_event(context, CU_EVENT_DISABLE_TIMING);
}

// Without a ring the driver stages the copy itself; memory that the caller has pinned needs no staging.
bool Staging::goes_directly(const void* host, size_t bytes) const {
  if (!ring_) return true;
  if (bytes <= kLargeChunkBytes / 2) return false;
  // Unlike the query for a single attribute, this one does not count pageable memory as an error.
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* answer = &type;
  return driver().cuPointerGetAttributes(1, &attribute, &answer, device_address(host)) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_HOST;
}

std::byte* Staging::chunk(size_t turn) const {
  return static_cast<std::byte*>(ring_.get()) + (turn % kChunks * chunk_bytes_);
}

void Staging::upload(void* device, const void* host, size_t bytes) {
  constexpr std::string_view kAction = "copy to the GPU";
  if (goes_directly(host, bytes)) {
    check(driver().cuMemcpyHtoDAsync(device_address(device), host, bytes, stream_), kAction);
    check(driver().cuStreamSynchronize(stream_), kAction);
    return;
  }
  for (size_t start = 0; start < bytes; start += chunk_bytes_, ++next_turn_) {
    const size_t size = std::min(chunk_bytes_, bytes - start);
    check(driver().cuEventSynchronize(moved(next_turn_)), kAction);
    std::memcpy(chunk(next_turn_), static_cast<const std::byte*>(host) + start, size);
    check(driver().cuMemcpyHtoDAsync(device_address(device) + start, chunk(next_turn_), size, stream_), kAction);
    check(driver().cuEventRecord(moved(next_turn_), stream_), kAction);
  }
}

void Staging::download(void* host, const void* device, size_t bytes) {
  constexpr std::string_view kAction = "finish the GPU's work and copy its result";
  if (goes_directly(host, bytes)) {
    check(driver().cuMemcpyDtoHAsync(host, device_address(device), bytes, stream_), kAction);
    check(driver().cuStreamSynchronize(stream_), kAction);
    return;
  }
  // Chunks that uploads still read need no wait here: the stream finishes those first.
  const size_t turns = (bytes + chunk_bytes_ - 1) / chunk_bytes_;
  const auto size = [this, bytes](size_t turn) { return std::min(chunk_bytes_, bytes - (turn * chunk_bytes_)); };
  size_t queued = 0;
  for (size_t turn = 0; turn < turns; ++turn) {
    for (; queued < std::min(turns, turn + kChunks); ++queued) {
      const CUdeviceptr from = device_address(device) + (queued * chunk_bytes_);
      check(driver().cuMemcpyDtoHAsync(chunk(queued), from, size(queued), stream_), kAction);
      check(driver().cuEventRecord(moved(queued), stream_), kAction);
    }
    check(driver().cuEventSynchronize(moved(turn)), kAction);
    std::memcpy(static_cast<std::byte*>(host) + (turn * chunk_bytes_), chunk(turn), size(turn));
  }
}

}  // namespace keel::cuda
