// A model's waiting requests, and the dynamic batcher that takes them. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "tools/server/models/job.h"
#include "tools/server/models/statistics.h"

namespace keelrt::server {

struct Batch {
  Jobs jobs;
  Closing closing = Closing::Unbatched;
};

class Queue {
 public:
  // `on_expiry` gets each request whose time runs out, at that time, however busy the model is.
  Queue(const Batching& batching, std::function<void(Job&)> on_expiry);
  ~Queue();

  // False if the queue is closed. Fails if it is full.
  bool push(const std::shared_ptr<Job>& job);
  // Waits for a batch. It is empty once the queue is closed and has run dry.
  Batch take();
  // Those that wait are still taken, without further delay.
  void close();
  [[nodiscard]] size_t size() const;

 private:
  [[nodiscard]] const QueueRules& rules_of(uint64_t level) const;
  void insert(const std::shared_ptr<Job>& job);
  // Nothing if the batch should wait for more.
  std::optional<Closing> choose(Jobs& jobs) const;
  void expire();

  const Batching& batching_;
  std::function<void(Job&)> on_expiry_;
  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_deadline_;
  std::deque<std::shared_ptr<Job>> waiting_;  // in the order of serving
  Clock::time_point next_expiry_ = Clock::time_point::max();
  bool is_closed_ = false;
  bool is_ending_ = false;
  std::jthread expirer_;
};

}  // namespace keelrt::server
