#include "ort_profile/events.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/chrome_trace.h"
#include "base/format.h"

namespace keel::ort_profile {
namespace {

using chrome_trace::Json;

constexpr size_t kMostEvents = 1'000'000;

// ONNX Runtime's times are whole microseconds. Both ends are rounded, since a viewer drops a slice that overlaps the
// next.
std::string event_text(std::string_view category, std::string_view name, const Interval& when, Json arguments) {
  const int64_t start = std::llround(when.start * 1e6);
  const int64_t end = std::llround((when.start + when.seconds) * 1e6);
  return chrome_trace::slice({when.process, when.thread}, category, name, start, end - start, std::move(arguments))
      .dump(-1, ' ', true, Json::error_handler_t::replace);
}

// Such as "Conv+Relu".
std::string op_name(std::span<const KeelrtOrigin> origins) {
  std::vector<std::string_view> types;
  for (const KeelrtOrigin& origin : origins) {
    if (std::ranges::count(types, std::string_view(origin.op_type)) == 0) types.emplace_back(origin.op_type);
  }
  return joined(types, "+");
}

struct Timeline {
  std::string_view provider;
  Interval next;
  std::vector<std::string> events;

  void add(const KeelrtStep& step) {
    // A step that came from no node goes by its kernel's name.
    const KeelrtOrigin own{step.kernel, step.kernel};
    const auto origins =
        step.origins.count != 0 ? std::span(step.origins.items, step.origins.count) : std::span(&own, 1);
    next.seconds = step.seconds;
    events.push_back(event_text("Node", formatted("{}_kernel_time", origins[0].name), next,
                                {{"op_name", op_name(origins)},
                                 {"provider", provider},
                                 {"kernel", step.kernel},
                                 {"nodes", step.nodes},
                                 {"flops", formatted("{:.0f}", step.flops)},
                                 {"bytes", formatted("{:.0f}", step.bytes)}}));
    next.start += step.seconds;
  }
};

}  // namespace

void Events::add_session_event(std::string_view name, const Interval& interval) {
  append(std::array{event_text("Session", name, interval, Json::object())});
}

KeelrtStatus Events::add_run(KeelrtEngine* engine, std::span<const KeelrtTensor> inputs, std::string_view provider,
                             const Interval& run) {
  if (is_full()) return KEELRT_OK;
  Timeline timeline{provider, run, {}};
  // The mutex is not held here, since the engine may call Python with a notice.
  const auto add_step = [](void* to, const KeelrtStep* step) { static_cast<Timeline*>(to)->add(*step); };
  const KeelrtStatus status = keelrt_profile(engine, inputs.data(), inputs.size(), add_step, &timeline);
  // The run accepted these inputs, but may have updated them to values that the model refuses, such as a full cache.
  if (status != KEELRT_OK && status != KEELRT_INVALID_ARGUMENT) return status;
  timeline.events.push_back(event_text("Session", "model_run", run, Json::object()));
  append(timeline.events);
  return KEELRT_OK;
}

bool Events::is_full() const {
  const std::scoped_lock lock(mutex_);
  return events_.size() >= kMostEvents;
}

std::string Events::text() const {
  const std::scoped_lock lock(mutex_);
  return "[\n" + joined(events_, ",\n") + "\n]\n";
}

void Events::append(std::span<const std::string> events) {
  const std::scoped_lock lock(mutex_);
  if (events_.size() < kMostEvents) events_.insert(events_.end(), events.begin(), events.end());
}

}  // namespace keel::ort_profile
