#include "python/threads.h"

#include <nanobind/stl/string.h>

#include <chrono>
#include <thread>
#include <utility>

namespace keelrt::python {
namespace {

using Clock = std::chrono::steady_clock;

// Taking the GIL from a busy thread can cost 5 ms.
constexpr std::chrono::milliseconds kSignalInterval{100};

unsigned long main_thread = 0;

// Says when to look for signals. Only the main thread uses it.
class SignalTimer {
 public:
  // Reading the clock before each of a tiny model's kernels would take a tenth of its run, so while questions come in
  // quick succession most are answered without it.
  bool is_due() {
    if (skips_-- > 0) return false;
    const Clock::time_point now = Clock::now();
    skips_ = now - std::exchange(last_reading_, now) < kQuick ? kMostSkips : 0;
    return now >= due_;
  }

  void restart() { due_ = Clock::now() + kSignalInterval; }

 private:
  static constexpr std::chrono::microseconds kQuick{100};
  static constexpr int kMostSkips = 15;

  int skips_ = 0;
  Clock::time_point last_reading_;
  Clock::time_point due_;
} signal_timer;

// The module has its own copy of the unwinder, which sets itself up at its first exception and aborts if the C library
// unwinds a thread through it before that; see parked_at_exit().
void prepare_unwinder() {
  try {
    refuse("");
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

void park_thread() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

Unlocked::~Unlocked() {
  parked_at_exit([&] { PyEval_RestoreThread(state_); });
}

Watch::Watch(const StopFlag* flag) : flag_(flag), on_main_thread_(PyThread_get_thread_ident() == main_thread) {}

KeelrtRunOptions Watch::run_options() {
  const auto ask = [](void* self) { return static_cast<Watch*>(self)->should_stop() ? 1 : 0; };
  return {.struct_size = sizeof(KeelrtRunOptions), .should_cancel = ask, .user_data = this};
}

bool Watch::should_stop() {
  if (interrupted_ || (flag_ != nullptr && flag_->terminate.load(std::memory_order_relaxed))) return true;
  if (!on_main_thread_ || !signal_timer.is_due()) return false;
  const nb::gil_scoped_acquire locked;
  interrupted_ = PyErr_CheckSignals() != 0;
  signal_timer.restart();
  return interrupted_;
}

void define_threads(nb::module_& module) {
  prepare_unwinder();
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_rw("_shrunk_arenas", &StopFlag::shrunk_arenas)
      .def_prop_rw(
          "terminate", [](const StopFlag& self) { return self.terminate.load(); },
          [](StopFlag& self, nb::handle value) { self.terminate = static_cast<bool>(nb::bool_(value)); });
  module.def("set_main_thread", [](unsigned long identifier) { main_thread = identifier; });
}

}  // namespace keelrt::python
