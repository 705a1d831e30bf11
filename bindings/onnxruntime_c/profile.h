// A session's profile, as a file of Chrome's trace events.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "keelrt/keelrt.h"
#include "onnxruntime_c/environment.h"
#include "ort_profile/file.h"

namespace keel::compat {

// Thread-safe.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  Profile(const std::string& prefix, const char* provider, Logger logger);
  // Writes the file if finish() has not.
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  // Notes a run that has just ended, and runs it again to time each kernel.
  void record(KeelrtEngine* engine, std::span<const KeelrtTensor> inputs, Clock::time_point start);
  // Writes the file and gives its name; after that, nothing.
  std::string finish();

  [[nodiscard]] uint64_t start_time_ns() const;

 private:
  const char* const provider_;
  const Logger logger_;
  const std::chrono::system_clock::time_point wall_start_ = std::chrono::system_clock::now();
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  const ort_profile::File file_;
  std::optional<ort_profile::Events> events_{std::in_place};  // nothing once written
};

}  // namespace keel::compat
