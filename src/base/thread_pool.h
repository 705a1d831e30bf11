// Parallel loops on the process's one pool of worker threads.
//
// A job borrows whichever workers are idle and never waits for a busy one, so any number of teams can run at once.
// Workers spin briefly after a job, then sleep. The child of a fork starts workers of its own when it needs them.
#pragma once

#include <cstdint>
#include <memory>

#include "base/function_ref.h"

namespace keel {

// One caller's right to use up to `threads` threads, its own included. One thread at a time uses a team.
class ThreadTeam {
 public:
  static constexpr int kMaxThreads = 1024;

  // Starts any workers that the pool lacks, even beyond the number of cores. Unless `spins` is set, a worker sleeps as
  // soon as it has finished a job of this team.
  explicit ThreadTeam(int threads, bool spins = true);
  ~ThreadTeam();
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;

  // Calls `work(task, seat)` once for each task in [0, tasks), in the caller's floating-point mode, and allocates
  // nothing. No two calls at a time have the same seat, which is below `threads`. Each seat walks a contiguous share
  // of the tasks in order, then helps the others. With one thread or one task no worker is touched. An exception
  // cancels the tasks that have not begun and is thrown again here.
  void run(int64_t tasks, int threads, FunctionRef<void(int64_t, int)> work);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keel
