// Makes fork() wait until no other thread is inside a lock of this binary, so that the child inherits none that is
// held.
//
// The linker sends here every call that takes one: mutexes, RE2's read-write locks, the guards of function-local
// statics, and the loader's lock, which is held while an exception looks for its handler. That covers the C++ library
// too, which is linked statically. See keel_survives_fork() in cmake/Platform.cmake.
#include <link.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace keel::os {
namespace {

class ForkGate {
 public:
  void enter() noexcept {
    if (depth_++ > 0) return;
    // Threads wait before entering while a fork is waiting, or busy ones would starve it. They wait only briefly, since
    // a thread that is inside may be waiting for one of them.
    if (waiting_forks_.load(std::memory_order_relaxed) > 0) wait_until(kCourtesy, [&] { return waiting_forks_ == 0; });
    while ((state_.fetch_add(1, std::memory_order_acquire) & kClosed) != 0) {
      state_.fetch_sub(1, std::memory_order_relaxed);
      wait_until(kCourtesy, [&] { return (state_ & kClosed) == 0; });
    }
  }

  void leave() noexcept {
    if (depth_ == 0) return;
    if (--depth_ == 0) state_.fetch_sub(1, std::memory_order_release);
  }

  // The forking thread may itself be inside: the NVIDIA driver starts a helper program while it is being loaded.
  void close() noexcept {
    ++waiting_forks_;
    const uint32_t own = depth_ > 0 ? 1 : 0;
    has_closed_ = wait_until(kLongestWait, [&] {
      uint32_t expected = own;
      return state_.compare_exchange_strong(expected, own | kClosed);
    });
    ++depth_;  // so that the fork handlers that follow this one pass
  }

  void open_in_parent() noexcept {
    --depth_;
    if (has_closed_) state_ &= ~kClosed;
    --waiting_forks_;
  }

  void open_in_child() noexcept {
    state_ = --depth_ > 0 ? 1 : 0;
    waiting_forks_ = 0;
  }

 private:
  static constexpr uint32_t kClosed = uint32_t{1} << 31;
  static constexpr std::chrono::milliseconds kCourtesy{20};
  // A thread inside may be in a callback that waits for the forking one, and the parent must not hang for that.
  static constexpr std::chrono::seconds kLongestWait{20};

  template <class Condition>
  static bool wait_until(std::chrono::milliseconds limit, const Condition& holds) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!holds()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return true;
  }

  static inline thread_local int depth_ = 0;  // the locks that this thread holds or waits for
  static inline thread_local bool has_closed_ = false;
  std::atomic<uint32_t> state_ = 0;  // the count of the threads inside, and kClosed
  std::atomic<int> waiting_forks_ = 0;
};

constinit ForkGate fork_gate;

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { fork_gate.close(); }, [] { fork_gate.open_in_parent(); }, [] { fork_gate.open_in_child(); });
}

// The thread stays inside the gate if the call gives the result that means that it has the lock.
template <class Lock, class IsHeld>
int take_inside_gate(const Lock& lock, IsHeld is_held) {
  fork_gate.enter();
  const int result = lock();
  if (!is_held(result)) fork_gate.leave();
  return result;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker chooses these names.
extern "C" {

using HeaderVisitor = int (*)(dl_phdr_info*, size_t, void*);

int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
int __real_pthread_mutex_trylock(pthread_mutex_t* mutex);
int __real_pthread_mutex_unlock(pthread_mutex_t* mutex);
int __real_pthread_rwlock_rdlock(pthread_rwlock_t* lock);
int __real_pthread_rwlock_wrlock(pthread_rwlock_t* lock);
int __real_pthread_rwlock_unlock(pthread_rwlock_t* lock);
int __real___cxa_guard_acquire(int64_t* guard);
void __real___cxa_guard_release(int64_t* guard);
void __real___cxa_guard_abort(int64_t* guard);
int __real_dl_iterate_phdr(HeaderVisitor visit, void* data);

int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  return take_inside_gate([=] { return __real_pthread_mutex_lock(mutex); }, [](int error) { return error == 0; });
}

int __wrap_pthread_mutex_trylock(pthread_mutex_t* mutex) {
  return take_inside_gate([=] { return __real_pthread_mutex_trylock(mutex); }, [](int error) { return error == 0; });
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t* mutex) {
  const int error = __real_pthread_mutex_unlock(mutex);
  fork_gate.leave();
  return error;
}

int __wrap_pthread_rwlock_rdlock(pthread_rwlock_t* lock) {
  return take_inside_gate([=] { return __real_pthread_rwlock_rdlock(lock); }, [](int error) { return error == 0; });
}

int __wrap_pthread_rwlock_wrlock(pthread_rwlock_t* lock) {
  return take_inside_gate([=] { return __real_pthread_rwlock_wrlock(lock); }, [](int error) { return error == 0; });
}

int __wrap_pthread_rwlock_unlock(pthread_rwlock_t* lock) {
  const int error = __real_pthread_rwlock_unlock(lock);
  fork_gate.leave();
  return error;
}

int __wrap___cxa_guard_acquire(int64_t* guard) {
  return take_inside_gate([=] { return __real___cxa_guard_acquire(guard); },
                          [](int is_first) { return is_first != 0; });
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  fork_gate.leave();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  fork_gate.leave();
}

int __wrap_dl_iterate_phdr(HeaderVisitor visit, void* data) {
  return take_inside_gate([=] { return __real_dl_iterate_phdr(visit, data); }, [](int /*result*/) { return false; });
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace keel::os
