#include "backends/cuda/device/staging.h"

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/checked.h"
#include "os/threads.h"

namespace keel::cuda {
namespace {

// A stream that only reads sizes, as most pieces of a model do, gets by with small chunks.
constexpr size_t kSmallChunkBytes = size_t{4} << 10;
constexpr size_t kLargeChunkBytes = size_t{512} << 10;
// The driver takes one call at a time, which bounds several threads unless each call moves this much.
constexpr size_t kSharedChunkBytes = size_t{1} << 20;
// Below this, threads save less than they take to wake.
constexpr size_t kLeastSharedBytes = size_t{2} << 20;
constexpr size_t kInlineBytes = 64;
constexpr size_t kLeastChunks = 8;
constexpr size_t kChunksPerLane = 2;
constexpr int kMostLanes = 8;
constexpr int64_t kPageBytes = 4096;

constexpr std::string_view kUploading = "copy to the GPU";
constexpr std::string_view kDownloading = "finish the GPU's work and copy its result";

size_t chunk_bytes_for(size_t transfer) {
  if (transfer <= kSmallChunkBytes) return kSmallChunkBytes;
  return transfer < kLeastSharedBytes ? kLargeChunkBytes : kSharedChunkBytes;
}

// The bus reads memory about twice as fast as lines that it must first take from the cores' caches.
void copy_past_caches(std::byte* chunk, const std::byte* from, size_t bytes) {
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  for (; done + kLine <= bytes; done += kLine) {
    for (size_t at = done; at < done + kLine; at += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i*>(chunk + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
  _mm_sfence();
#endif
  std::memcpy(chunk + done, from + done, bytes - done);
}

}  // namespace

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

Staging::Staging(CUcontext context, CUstream stream, size_t longest)
    : context_(context), stream_(stream), chunk_bytes_(chunk_bytes_for(longest)) {
  const int lanes = longest >= kLeastSharedBytes ? std::min(os::usable_threads(), kMostLanes) : 1;
  for (int lane = 0; lane < lanes; ++lane) lanes_.push_back({lane * kChunksPerLane, kChunksPerLane});
  if (lanes > 1) team_.emplace(lanes);
  whole_.count = std::max(kLeastChunks, lanes * kChunksPerLane);
  for (size_t chunk = 0; chunk < whole_.count; ++chunk) moved_.push_back(make_event(context, CU_EVENT_DISABLE_TIMING));
  ring_ = allocate_pinned(context, whole_.count * chunk_bytes_);
}

bool Staging::is_small_for(size_t bytes) const { return chunk_bytes_ < chunk_bytes_for(bytes); }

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

bool Staging::is_shared(size_t bytes) const { return team_ && bytes >= kLeastSharedBytes; }

// The pieces may reach the stream in any order, since they do not overlap.
void Staging::in_lanes(size_t bytes, FunctionRef<void(Lane&, size_t, size_t)> move) {
  if (!is_shared(bytes)) return move(whole_, 0, bytes);
  const size_t piece = std::min<size_t>(chunk_bytes_, round_up(bytes / lanes_.size(), kPageBytes));
  team_->run(ceil_div(bytes, piece), static_cast<int>(lanes_.size()), [&](int64_t task, int seat) {
    const ContextScope scope(context_);
    move(lanes_[seat], task * piece, std::min(piece, bytes - (task * piece)));
  });
}

std::byte* Staging::memory_of(size_t chunk) const {
  return static_cast<std::byte*>(ring_.get()) + (chunk * chunk_bytes_);
}

void Staging::upload(void* device, const void* host, size_t bytes) {
  // The driver puts a few pageable bytes, such as a loop's counter, among its commands before it returns.
  if (std::array<std::byte, kInlineBytes> pageable{}; bytes <= pageable.size()) {
    std::memcpy(pageable.data(), host, bytes);
    return check(driver().cuMemcpyHtoDAsync(device_address(device), pageable.data(), bytes, stream_), kUploading);
  }
  if (goes_directly(host, bytes)) {
    check(driver().cuMemcpyHtoDAsync(device_address(device), host, bytes, stream_), kUploading);
    check(driver().cuStreamSynchronize(stream_), kUploading);
    return;
  }
  in_lanes(bytes, [&](Lane& lane, size_t start, size_t size) {
    upload_in(lane, device_address(device) + start, static_cast<const std::byte*>(host) + start, size);
  });
}

void Staging::upload_in(Lane& lane, CUdeviceptr device, const std::byte* host, size_t bytes) {
  for (size_t start = 0; start < bytes; start += chunk_bytes_) {
    const size_t size = std::min(chunk_bytes_, bytes - start);
    const size_t chunk = lane.chunk(lane.next_turn++);
    check(driver().cuEventSynchronize(moved_[chunk].get()), kUploading);
    copy_past_caches(memory_of(chunk), host + start, size);
    check(driver().cuMemcpyHtoDAsync(device + start, memory_of(chunk), size, stream_), kUploading);
    check(driver().cuEventRecord(moved_[chunk].get(), stream_), kUploading);
  }
}

void Staging::download(void* host, const void* device, size_t bytes) {
  if (goes_directly(host, bytes)) {
    check(driver().cuMemcpyDtoHAsync(host, device_address(device), bytes, stream_), kDownloading);
    check(driver().cuStreamSynchronize(stream_), kDownloading);
    return;
  }
  // Otherwise every thread would spin for as long as the kernels run.
  if (is_shared(bytes)) check(driver().cuStreamSynchronize(stream_), kDownloading);
  in_lanes(bytes, [&](Lane& lane, size_t start, size_t size) {
    download_in(lane, static_cast<std::byte*>(host) + start, device_address(device) + start, size);
  });
}

// Chunks that uploads still read need no wait here: the stream finishes those first.
void Staging::download_in(const Lane& lane, std::byte* host, CUdeviceptr device, size_t bytes) {
  const size_t turns = (bytes + chunk_bytes_ - 1) / chunk_bytes_;
  const auto size = [this, bytes](size_t turn) { return std::min(chunk_bytes_, bytes - (turn * chunk_bytes_)); };
  size_t queued = 0;
  for (size_t turn = 0; turn < turns; ++turn) {
    for (; queued < std::min(turns, turn + lane.count); ++queued) {
      const size_t chunk = lane.chunk(queued);
      check(driver().cuMemcpyDtoHAsync(memory_of(chunk), device + (queued * chunk_bytes_), size(queued), stream_),
            kDownloading);
      check(driver().cuEventRecord(moved_[chunk].get(), stream_), kDownloading);
    }
    check(driver().cuEventSynchronize(moved_[lane.chunk(turn)].get()), kDownloading);
    std::memcpy(host + (turn * chunk_bytes_), memory_of(lane.chunk(turn)), size(turn));
  }
}

}  // namespace keel::cuda
