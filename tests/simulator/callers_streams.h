// The caller's streams on the simulated GPU. Any handle names one. Its work is done as late as it may be, when
// something waits for it, so that memory which is freed or lent too early gives a wrong result.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "plan/device.h"

namespace keel::simulator {

// Work on the first of these streams is captured in one graph, which each wait for the second replays.
constexpr uint64_t kCapturingStream = 0xca0;
constexpr uint64_t kReplayingStream = 0xca1;

CallersStream callers_stream(void* handle);
void submit(const CallersStream& stream, std::function<void()> work);
// Does the work of one stream, or of all.
void drain(const std::optional<CallersStream>& stream);
void forget_graph();

}  // namespace keel::simulator
