// Turns readings of a job's processes and threads, which come and go, into totals that only grow.
#pragma once

#include <map>

#include "os/processes.h"
#include "tools/diagnose/probe/samples.h"

namespace keelrt::diagnose {

// Whether it has a CUDA context. The children of a fork inherit the driver's library and files, but not its threads.
bool uses_gpu(const keel::os::ProcessState& process);

class JobMeter {
 public:
  // The first reading sets the totals' zero.
  JobSample add(const std::vector<keel::os::ProcessState>& tree);

 private:
  void add_running(double total);

  JobSample totals_;
  bool has_started_ = false;
  double running_ = 0;  // of the whole tree, at the last reading
  double ended_seconds_ = 0;
  bool has_dipped_ = false;
  double gpu_processes_seconds_ = 0;
  std::map<int64_t, keel::os::ProcessState> processes_;
  std::map<int64_t, keel::os::ThreadState> threads_;
};

}  // namespace keelrt::diagnose
