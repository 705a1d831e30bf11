// Working without the GIL, and being stopped meanwhile: by Ctrl-C, or by another thread.
#pragma once

#include <atomic>
#include <string>

#include "python/objects.h"

namespace keelrt::python {

// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  PyThreadState* state_;
};

// Calls `work` with the GIL, from a thread that may not hold it. `work` is as for parked_at_exit().
template <class Work>
void with_gil(const Work& work) {
  const PyGILState_STATE state = parked_at_exit(PyGILState_Ensure);
  try {
    parked_at_exit(work);
  } catch (const std::exception&) {
    PyGILState_Release(state);
    throw;
  }
  PyGILState_Release(state);
}

// Calls a function of the C API without the GIL, and throws if it fails.
template <class Call>
void call_unlocked(const Call& call) {
  const Unlocked unlocked;
  detail::check(call());
}

// The base of RunOptions.
struct StopFlag {
  std::atomic<bool> terminate = false;
  std::string shrunk_arenas;  // the value of the arena shrinkage entry; guarded by the GIL
};

// Decides whether one run goes on. On the main thread it lets Python's signal handlers run now and then.
class Watch {
 public:
  // `flag` may be null.
  explicit Watch(const StopFlag* flag);

  [[nodiscard]] KeelrtRunOptions run_options();
  // Throws what a signal handler raised. Needs the GIL.
  void finish() const {
    if (interrupted_) throw nb::python_error();
  }

 private:
  bool should_stop();

  const StopFlag* flag_;
  bool on_main_thread_;
  bool interrupted_ = false;
};

void define_threads(nb::module_& module);

}  // namespace keelrt::python
