// A loaded model as a Python object. The GIL is released while the library works; the Python objects whose memory it
// uses are held meanwhile.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "python/device_tensor.h"
#include "python/threads.h"

namespace keelrt::python {

struct Session {
  // Calls `work` without the GIL, then passes on what the library noticed.
  template <class Work>
  void during(const Work& work) {
    {
      const Busy busy(calls);
      const Unlocked unlocked;
      work();
    }
    if (has_notices_.load(std::memory_order_relaxed)) pass_on_notices();
  }

  // Notices arrive without the GIL, and a warning may raise, so they wait until the library has returned.
  void keep_notice(std::string_view message);

 private:
  struct Busy {
    explicit Busy(int& count) : count(++count) {}
    ~Busy() { --count; }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;
    int& count;
  };

  void pass_on_notices();

  std::mutex mutex_;
  std::vector<std::string> notices_;
  std::atomic<bool> has_notices_ = false;

 public:
  std::optional<Engine> engine;  // after the notices, which it adds to
  int ordinal = kCpu;
  bool takes_only_numbers = true;
  void* callers_stream = nullptr;  // which each run follows
  int log_severity = -1;
  int calls = 0;  // in progress; guarded by the GIL
};

// Calls `use` with the options of a keelrt._loading.Settings. Their notices go to the session.
void with_options(nb::handle settings, Session& session, const std::function<void(Options&)>& use);

// Adds the functions that load and describe a model, and those that run it.
nb::class_<Session> define_engine(nb::module_& module);
void define_runs(nb::class_<Session>& engine);

}  // namespace keelrt::python
