// Takes samples of the GPUs, the host and one job on a thread of its own.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "os/processes.h"
#include "tools/diagnose/probe/nvml.h"
#include "tools/diagnose/probe/samples.h"

namespace keelrt::diagnose {

struct SamplerOptions {
  std::vector<int> gpus{};  // as GpuFacts::index
  int64_t process = keel::os::own_process_id();
  bool only_descendants = false;  // leaves `process` itself out of the job
  std::chrono::milliseconds period{100};
  // Called with the job's processes after each sample, never by two threads at once.
  std::function<void(const std::vector<keel::os::ProcessState>&)> on_sample{};
};

// However long it runs it keeps a few thousand samples, by spacing them further apart.
class Sampler {
 public:
  // Takes the first sample.
  explicit Sampler(SamplerOptions options);
  ~Sampler();

  // Takes the last sample. Call it once.
  Samples stop();

 private:
  class Worker;
  std::unique_ptr<Worker> worker_;
};

}  // namespace keelrt::diagnose
