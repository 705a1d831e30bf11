#include "simulator/callers_streams.h"

#include <bit>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"

namespace keel::simulator {
namespace {

struct PendingWork {
  std::mutex mutex;
  std::map<uint64_t, std::vector<std::function<void()>>> by_stream;
  std::vector<std::function<void()>> graph;
};

// Never destroyed, since engines may outlive it otherwise.
PendingWork& pending_work() {
  static auto* const work = new PendingWork;
  return *work;
}

}  // namespace

CallersStream callers_stream(void* handle) {
  const auto id = std::bit_cast<uint64_t>(handle);
  return {.handle = handle, .id = id, .is_capturing = id == kCapturingStream};
}

void submit(const CallersStream& stream, std::function<void()> work) {
  auto& [mutex, by_stream, graph] = pending_work();
  const std::scoped_lock lock(mutex);
  (stream.is_capturing ? graph : by_stream[stream.id]).push_back(std::move(work));
}

void drain(const std::optional<CallersStream>& stream) {
  ensure(!stream || !stream->is_capturing, "a capture cannot be waited for");
  auto& [mutex, by_stream, graph] = pending_work();
  const std::scoped_lock lock(mutex);
  for (auto& [id, steps] : by_stream) {
    if (stream && stream->id != id) continue;
    for (const auto& step : std::exchange(steps, {})) step();
  }
  if (!stream || stream->id != kReplayingStream) return;
  for (const auto& step : graph) step();
}

void forget_graph() {
  const std::scoped_lock lock(pending_work().mutex);
  pending_work().graph.clear();
}

}  // namespace keel::simulator
