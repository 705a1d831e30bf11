#include "onnxruntime_c/profile.h"

#include <utility>

#include "onnxruntime_c/table.h"

namespace keel::compat {

Profile::Profile(const std::string& prefix, const char* provider, Logger logger)
    : provider_(provider), logger_(std::move(logger)), file_(prefix) {
  try {
    file_.check();
  } catch (const std::exception& error) {
    refuse(ORT_FAIL, "{}", error.what());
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
  using Seconds = std::chrono::duration<double>;
  const ort_profile::Interval run{Seconds(start - start_).count(), Seconds(Clock::now() - start).count()};
  const std::scoped_lock lock(mutex_);
  if (!events_ || events_->is_full()) return;
  check(events_->add_run(engine, inputs, provider_, run));
  if (events_->is_full())
    logger_.log(ORT_LOGGING_LEVEL_WARNING, "the profile is full, and leaves out later runs; profile fewer runs");
}

std::string Profile::finish() {
  const std::scoped_lock lock(mutex_);
  if (!events_) return {};
  std::string path;
  try {
    path = file_.write(*events_);
  } catch (const std::exception& error) {
    refuse(ORT_FAIL, "{}", error.what());
  }
  events_.reset();
  return path;
}

uint64_t Profile::start_time_ns() const { return std::chrono::nanoseconds(wall_start_.time_since_epoch()).count(); }

}  // namespace keel::compat
