// A session's profile, as a file of Chrome's trace events.
#pragma once

#include <chrono>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "keelrt/keelrt.h"
#include "onnxruntime_c/environment.h"

namespace keel::compat {

// Thread-safe.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  Profile(const std::string& prefix, Logger logger);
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
  const Logger logger_;
  const std::chrono::system_clock::time_point wall_start_ = std::chrono::system_clock::now();
  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  std::string path_;  // empty once written
  std::vector<std::string> events_;
};

}  // namespace keel::compat
