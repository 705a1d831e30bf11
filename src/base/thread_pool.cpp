#include "base/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>
#include <vector>

#include "base/cancel.h"
#include "base/error.h"
#include "os/cpu.h"
#include "os/processor.h"

namespace keel {
namespace {

constexpr size_t kCacheLine = 64;
// Long enough to bridge the serial steps between a model's parallel ones.
constexpr std::chrono::microseconds kSpinTime{500};

struct Job;
class Worker;

struct alignas(kCacheLine) Seat {
  std::atomic<int64_t> next_task = 0;
  int64_t end_task = 0;
  Job* job = nullptr;
  Worker* worker = nullptr;
  std::atomic<bool> finished = false;
};

struct Job {
  FunctionRef<void(int64_t, int)> work;
  std::span<Seat> seats;
  os::FloatMode float_mode;
  std::atomic<bool> failed = false;
  std::exception_ptr error;

  void work_from(const Seat& own) noexcept {
    const auto index = static_cast<size_t>(&own - seats.data());
    try {
      for (size_t step = 0; step < seats.size(); ++step) {
        Seat& seat = seats[(index + step) % seats.size()];
        while (seat.next_task.load(std::memory_order_relaxed) < seat.end_task && !failed) {
          if (index == 0) check_cancelled();
          const int64_t task = seat.next_task.fetch_add(1, std::memory_order_relaxed);
          if (task < seat.end_task) work(task, static_cast<int>(index));
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

// Spins for some microseconds at most; true as soon as `ready` is.
template <class Ready>
bool spin(const Ready& ready) {
  for (int round = 0; round < 512; ++round) {
    if (ready()) return true;
    os::relax();
  }
  std::this_thread::yield();  // the awaited thread may need this core
  return false;
}

class alignas(kCacheLine) Worker {
 public:
  // False if the worker is taken.
  bool offer(Seat& seat, bool spins) {
    Seat* idle = nullptr;
    if (!mailbox_.compare_exchange_strong(idle, &seat)) return false;
    spins_.store(spins, std::memory_order_relaxed);
    if (asleep_ != 0) {
      asleep_ = 0;
      asleep_.notify_one();
    }
    return true;
  }

  // False if the worker has already sat down.
  bool withdraw(Seat& seat) {
    Seat* offered = &seat;
    return mailbox_.compare_exchange_strong(offered, nullptr);
  }

  [[noreturn]] void serve(int number) {
    os::place_worker(number);
    for (;;) {
      await_offer();
      Seat* seat = mailbox_;
      if (seat == nullptr || !mailbox_.compare_exchange_strong(seat, &busy_)) continue;
      os::set_float_mode(seat->job->float_mode);
      seat->job->work_from(*seat);
      mailbox_ = nullptr;  // first, so that the caller's next job finds this worker idle
      seat->finished.store(true, std::memory_order_release);
    }
  }

 private:
  void await_offer() {
    const auto offered = [this] { return mailbox_ != nullptr; };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (spins_.load(std::memory_order_relaxed) && std::chrono::steady_clock::now() < deadline) {
      if (spin(offered)) return;
    }
    asleep_ = 1;
    if (!offered()) asleep_.wait(1);
    asleep_ = 0;
  }

  std::atomic<Seat*> mailbox_ = nullptr;  // null when idle, then the seat on offer, then &busy_
  std::atomic<int> asleep_ = 0;
  std::atomic<bool> spins_ = true;  // as the team of the last offer wishes, even if that was withdrawn
  Seat busy_;
};

// Never destroyed, so that no worker has to be joined while the process exits.
class Pool {
 public:
  static Pool& of_this_process() {
    static std::atomic<Pool*> current = nullptr;
    [[maybe_unused]] static const bool registered = [] {
      os::on_fork_in_child([] { current = nullptr; });  // the child has none of the threads
      return true;
    }();
    Pool* pool = current;
    if (pool != nullptr) return *pool;
    auto fresh = std::make_unique<Pool>();
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  // Teams get workers of their own while there are cores for them, and share after that.
  void join(int helpers) {
    const std::scoped_lock lock(mutex_);
    const int wanted = std::min(std::max(helpers, std::min(demand_ + helpers, cores_ - 1)), ThreadTeam::kMaxThreads);
    while (started_ < wanted) {
      auto worker = std::make_unique<Worker>();
      try {
        std::thread(&Worker::serve, worker.get(), started_ + 1).detach();
      } catch (const std::system_error& error) {
        fail(ErrorCode::OutOfMemory, "could not start thread {} of {}: {}. Ask for fewer threads.", started_ + 2,
             wanted + 1, error.what());
      }
      workers_[started_] = worker.release();
      ++started_;
    }
    demand_ += helpers;
  }

  void leave(int helpers) { demand_ -= helpers; }

  [[nodiscard]] std::span<Worker* const> workers() const { return {workers_.data(), static_cast<size_t>(started_)}; }

 private:
  std::mutex mutex_;
  int cores_ = os::usable_cores();
  std::atomic<int> demand_ = 0;
  std::atomic<int> started_ = 0;
  std::array<Worker*, ThreadTeam::kMaxThreads> workers_{};
};

}  // namespace

struct ThreadTeam::State {
  std::vector<Seat> seats;
  Pool* pool = nullptr;
  bool spins = true;

  [[nodiscard]] int helpers() const { return static_cast<int>(seats.size()) - 1; }

  void join_pool() {
    Pool& current = Pool::of_this_process();
    if (pool == &current) return;
    current.join(helpers());
    pool = &current;
  }
};

ThreadTeam::ThreadTeam(int threads, bool spins) : state_(std::make_unique<State>()) {
  ensure(threads >= 1 && threads <= kMaxThreads, "a team's size is out of range");
  state_->seats = std::vector<Seat>(threads);
  state_->spins = spins;
  if (threads > 1) state_->join_pool();
}

ThreadTeam::~ThreadTeam() {
  if (state_->pool != nullptr) state_->pool->leave(state_->helpers());
}

void ThreadTeam::run(int64_t tasks, int threads, FunctionRef<void(int64_t, int)> work) {
  const auto count = std::min<int64_t>({tasks, threads, std::ssize(state_->seats)});
  if (count <= 1) {
    for (int64_t task = 0; task < tasks; ++task) {
      if (task > 0) check_cancelled();
      work(task, 0);
    }
    return;
  }
  state_->join_pool();
  Job job{.work = work, .seats = std::span(state_->seats).first(count), .float_mode = os::float_mode()};
  for (int64_t index = 0; index < count; ++index) {
    Seat& seat = job.seats[index];
    seat.next_task.store(tasks * index / count, std::memory_order_relaxed);
    seat.end_task = tasks * (index + 1) / count;
    seat.job = &job;
    seat.finished.store(false, std::memory_order_relaxed);
  }
  size_t taken = 1;
  for (Worker* worker : state_->pool->workers()) {
    if (taken == job.seats.size()) break;
    job.seats[taken].worker = worker;
    if (worker->offer(job.seats[taken], state_->spins)) ++taken;
  }
  job.work_from(job.seats[0]);
  for (Seat& seat : job.seats.subspan(1, taken - 1)) {
    bool done = seat.worker->withdraw(seat);
    while (!done) done = spin([&] { return seat.finished.load(std::memory_order_acquire); });
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace keel
