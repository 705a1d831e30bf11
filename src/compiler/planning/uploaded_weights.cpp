#include "compiler/planning/uploaded_weights.h"

#include <algorithm>
#include <string>

#include "base/hash.h"

namespace keel::compiler {
namespace {

constexpr size_t kSampleBytes = 1024;
constexpr size_t kSamples = 16;

// Hashing all of the weights would slow every load.
uint64_t hash_of_samples(std::string_view bytes) {
  uint64_t hash = bytes.size();
  for (size_t sample = 0; sample < kSamples; ++sample)
    hash = (31 * hash) + hash_of(bytes.substr(sample * (bytes.size() / kSamples), kSampleBytes));
  return hash;
}

bool device_holds(Stream& stream, const void* memory, std::string_view bytes) {
  constexpr size_t kChunkBytes = size_t{4} << 20;
  std::string chunk;
  for (size_t start = 0; start < bytes.size(); start += kChunkBytes) {
    const std::string_view wanted = bytes.substr(start, kChunkBytes);
    chunk.resize(wanted.size());
    stream.download(chunk.data(), static_cast<const char*>(memory) + start, std::ssize(chunk));
    if (chunk != wanted) return false;
  }
  return true;
}

}  // namespace

std::shared_ptr<void> UploadedWeights::share(std::string_view bytes, Stream& stream,
                                             FunctionRef<std::shared_ptr<void>()> upload) {
  // Bounds the comparisons where many samples are the same, as in sparse weights.
  constexpr size_t kMostAlike = 4;
  if (bytes.size() < kSamples * kSampleBytes) return upload();
  const uint64_t key = hash_of_samples(bytes);
  std::unique_lock lock(mutex_);
  const std::deque<Copy> candidates = copies_[key];
  lock.unlock();
  for (const Copy& copy : candidates) {
    std::shared_ptr<void> known = copy.memory.lock();
    if (known && copy.bytes == bytes.size() && device_holds(stream, known.get(), bytes)) return known;
  }
  std::shared_ptr<void> memory = upload();
  stream.synchronize();  // another plan may compare with it at once, on its own stream
  lock.lock();
  std::deque<Copy>& alike = copies_[key];
  if (alike.size() == kMostAlike) alike.pop_front();
  alike.push_back({memory, bytes.size()});
  return memory;
}

}  // namespace keel::compiler
