// The threads that keep a server under one level of load.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "tools/perf/client.h"

namespace keelrt::perf {

// A send counts as late from this many seconds after its time.
constexpr double kLateSeconds = 1e-3;

struct Level {
  bool is_rate = false;  // an open loop, in requests a second; else a closed one, in requests in flight
  double value = 1;
};

// What happened in a span of time.
struct Window {
  double seconds = 0;
  std::vector<Timing> replies;
  int64_t sends = 0;
  int64_t late_sends = 0;
  double worst_lateness = 0;

  void add(const Window& other);
};

struct LoadPlan {
  const Client& client;
  size_t request_kinds;
  const LoadArguments& arguments;
  Clock::duration timeout;
};

class Load {
 public:
  // Starts at once. It ends after `count` requests, unless that is 0.
  Load(const LoadPlan& plan, Level level, int64_t count);
  ~Load() { is_abandoned_ = true; }
  Load(const Load&) = delete;
  Load& operator=(const Load&) = delete;

  // These fail with the reason once any request has failed.
  [[nodiscard]] size_t replies_in_window() const;
  [[nodiscard]] bool has_ended() const;
  // Since the start or the last call.
  Window take_window();

  // Replies in flight are still waited for.
  void stop_sending() { is_stopping_ = true; }
  // Once it has ended: the share of its time that the busiest thread was on a core.
  [[nodiscard]] double busiest_share() const { return busiest_share_; }

 private:
  void drive(int thread);
  bool may_send();
  void publish(Window& news);

  const LoadPlan& plan_;
  Level level_;
  int64_t count_;
  int thread_count_;
  std::atomic<int64_t> claimed_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> is_abandoned_ = false;

  mutable std::mutex mutex_;
  Window window_;
  Clock::time_point window_start_ = Clock::now();
  Clock::time_point last_end_;
  int ended_threads_ = 0;
  double busiest_share_ = 0;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;  // last, so that they end before the rest goes
};

}  // namespace keelrt::perf
