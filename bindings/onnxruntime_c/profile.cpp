#include "onnxruntime_c/profile.h"

#include <nlohmann/json.hpp>
#include <ostream>
#include <utility>

#include "onnxruntime_c/table.h"
#include "os/file.h"

namespace keel::compat {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

// A profile that is left on must not use up the memory.
constexpr size_t kMostEvents = 1'000'000;

struct Timeline {
  Microseconds now;
  std::vector<std::string> events;

  void add(const char* category, const std::string& name, Microseconds length, const nlohmann::json& arguments) {
    const nlohmann::json event{{"cat", category},   {"name", name},          {"ph", "X"},        {"pid", 0}, {"tid", 0},
                               {"ts", now.count()}, {"dur", length.count()}, {"args", arguments}};
    events.push_back(event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
};

void add_step(void* user_data, const KeelrtStep* step) {
  auto& timeline = *static_cast<Timeline*>(user_data);
  const Microseconds length = std::chrono::duration<double>(step->seconds);
  timeline.add("Node", formatted("{}_kernel_time", step->nodes), length,
               {{"op_name", step->kernel}, {"provider", step->device}, {"flops", step->flops}, {"bytes", step->bytes}});
  timeline.now += length;
}

}  // namespace

Profile::Profile(const std::string& prefix, Logger logger)
    : logger_(std::move(logger)), path_(formatted("{}_{}.json", prefix, start_time_ns())) {
  try {
    os::check_replaceable(path_);
  } catch (const std::exception& error) {
    refuse(ORT_FAIL, "the profile {}: {}", path_, error.what());
  }
}

Profile::~Profile() {
  try {
    finish();
  } catch (const std::exception& error) {
    logger_.log(ORT_LOGGING_LEVEL_WARNING, error.what());
  }
}

void Profile::record(KeelrtEngine* engine, std::span<const KeelrtTensor> inputs, Clock::time_point start) {
  Timeline timeline{start - start_, {}};
  timeline.add("Session", "model_run", Clock::now() - start, nlohmann::json::object());
  const std::scoped_lock lock(mutex_);
  if (path_.empty() || events_.size() >= kMostEvents) return;
  check(keelrt_profile(engine, inputs.data(), inputs.size(), add_step, &timeline));
  events_.insert(events_.end(), timeline.events.begin(), timeline.events.end());
  if (events_.size() >= kMostEvents)
    logger_.log(ORT_LOGGING_LEVEL_WARNING, "the profile is full, and leaves out later runs");
}

std::string Profile::finish() {
  const std::scoped_lock lock(mutex_);
  if (path_.empty()) return {};
  try {
    os::replace_file(path_, [&](std::ostream& file) { file << "[\n" << joined(events_, ",\n") << "\n]\n"; });
  } catch (const std::exception& error) {
    refuse(ORT_FAIL, "the profile {}: {}", path_, error.what());
  }
  events_ = {};
  return std::exchange(path_, {});
}

uint64_t Profile::start_time_ns() const { return std::chrono::nanoseconds(wall_start_.time_since_epoch()).count(); }

}  // namespace keel::compat
