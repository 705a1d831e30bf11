// Threads for work that must not hold up the one that asks for it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace keelrt::server {

class TaskPool {
 public:
  explicit TaskPool(int threads) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  }

  // Finishes all that were added.
  ~TaskPool() {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
    changed_.notify_all();
  }

  // The task must not throw.
  void add(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(task));
    changed_.notify_one();
  }

  [[nodiscard]] size_t backlog() {
    const std::scoped_lock lock(mutex_);
    return waiting_.size();
  }

 private:
  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_ending_ || !waiting_.empty(); });
    if (waiting_.empty()) return nullptr;
    std::function<void()> task = std::move(waiting_.front());
    waiting_.pop_front();
    return task;
  }

  void work() {
    while (const std::function<void()> task = next()) task();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> waiting_;
  bool is_ending_ = false;
  std::vector<std::jthread> threads_;  // last, so that they are joined first
};

}  // namespace keelrt::server
