#include "tools/diagnose/probe/job_meter.h"

#include <algorithm>
#include <utility>

#include "os/platform.h"

namespace keelrt::diagnose {
namespace {

using keel::os::ProcessState;
using keel::os::ThreadState;

// PyTorch launches the backward pass from a thread of its own, while the first one sleeps.
bool launches(const ProcessState& process, const ThreadState& thread) {
  return thread.id == process.id || thread.name.starts_with("pt_autograd");
}

template <class T>
T growth(T now, T before) {
  return std::max(now - before, T{});
}

}  // namespace

bool uses_gpu(const ProcessState& process) {
  return process.has_loaded_driver || std::ranges::any_of(process.threads, [](const ThreadState& thread) {
           return thread.name == "cuda-EvtHandlr";
         });
}

// An ended child's time moves to its parent. A reading in between misses it, so one dip is waited out.
void JobMeter::add_running(double total) {
  has_dipped_ = total < running_ && !has_dipped_;
  if (has_dipped_) return;
  totals_.running_seconds += growth(total, running_);
  running_ = total;
}

JobSample JobMeter::add(const std::vector<ProcessState>& tree) {
  std::map<int64_t, ProcessState> processes;
  std::map<int64_t, ThreadState> threads;
  double running = 0;
  const auto on_gpu = static_cast<int>(std::ranges::count_if(tree, uses_gpu));
  bool waits = false;
  for (const ProcessState& process : tree) {
    const ProcessState& was = processes_[process.id];
    running += process.running_seconds + process.children_seconds;
    totals_.storage_bytes += growth(process.storage_bytes, was.storage_bytes);
    const bool has_context = uses_gpu(process);
    if (has_context) {
      gpu_processes_seconds_ += growth(process.running_seconds, was.running_seconds);
      totals_.own_read_bytes += growth(process.read_bytes, was.read_bytes);
    }
    for (const ThreadState& thread : process.threads) {
      const ThreadState& before = threads_[thread.id];
      const double queued = growth(thread.queued_seconds, before.queued_seconds);
      if (has_context && launches(process, thread))
        totals_.launching_seconds += growth(thread.running_seconds, before.running_seconds) + queued;
      totals_.queued_seconds += queued;
      waits = waits || thread.waits_for_storage;
      threads[thread.id] = thread;
    }
    processes[process.id] = process;
  }
  // Windows gives an ended child's time to nobody, so its last reading stands.
  for (const auto& [id, was] : processes_) {
    if (keel::os::kIsWindows && !processes.contains(id)) ended_seconds_ += was.running_seconds;
  }
  add_running(running + ended_seconds_);
  if (!std::exchange(has_started_, true)) {
    totals_ = {};
    gpu_processes_seconds_ = 0;
  }
  totals_.helping_seconds = std::max(totals_.helping_seconds, totals_.running_seconds - gpu_processes_seconds_);
  totals_.threads = static_cast<int>(threads.size());
  totals_.processes =
      static_cast<int>(std::ranges::count_if(tree, [](const auto& each) { return !each.threads.empty(); }));
  totals_.gpu_processes = on_gpu;
  totals_.waits_for_storage = waits;
  processes_ = std::move(processes);
  threads_ = std::move(threads);
  return totals_;
}

}  // namespace keelrt::diagnose
