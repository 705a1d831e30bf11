// Prometheus metrics, under Triton's names.
#pragma once

#include <mutex>
#include <string>

#include "os/host.h"
#include "tools/diagnose/probe/machine.h"
#include "tools/server/models/repository.h"

namespace keelrt::server {

// Thread-safe.
class Metrics {
 public:
  explicit Metrics(const Repository& repository);

  // It asks the driver, which may take some milliseconds.
  [[nodiscard]] std::string text();

 private:
  double cpu_utilisation();

  const Repository& repository_;
  std::vector<diagnose::GpuFacts> gpus_;
  std::mutex mutex_;
  keel::os::HostCounters last_counters_ = keel::os::read_host_counters();
};

}  // namespace keelrt::server
