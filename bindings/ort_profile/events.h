// The events of a session's profile, in the form that ONNX Runtime writes.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keelrt/keelrt.h"

namespace keel::ort_profile {

// When something happened, and on which thread.
struct Interval {
  double start = 0;  // in seconds since the profile began
  double seconds = 0;
  int64_t process = 0;
  int64_t thread = 0;
};

// Thread-safe. Once it is full it takes no more, so that a profile that is left on does not use up the memory.
class Events {
 public:
  void add_session_event(std::string_view name, const Interval& interval);
  // Notes a run that has ended, and runs it again to time each kernel. The kernels are laid end to end from its start.
  [[nodiscard]] KeelrtStatus add_run(KeelrtEngine* engine, std::span<const KeelrtTensor> inputs,
                                     std::string_view provider, const Interval& run);

  [[nodiscard]] bool is_full() const;
  // The profile's file: a JSON array, in ASCII.
  [[nodiscard]] std::string text() const;

 private:
  void append(std::span<const std::string> events);

  mutable std::mutex mutex_;
  std::vector<std::string> events_;
};

}  // namespace keel::ort_profile
