// Shared memory that holds a workload's inputs and takes its outputs. As in perf_analyzer, all requests in flight write
// the same outputs, which nobody reads.
#pragma once

#include "keelrt/keelrt.hpp"
#include "os/shared_memory.h"
#include "tools/perf/served_model.h"

namespace keelrt::perf {

// It is registered with the server for as long as it lives.
class SharedRegion {
 public:
  // Points the workload's tensors into it.
  SharedRegion(Client& client, const ServedModel& model, const RequestArguments& arguments, Workload& workload);
  ~SharedRegion();
  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;

 private:
  void register_system(std::string_view inputs, size_t bytes);
  void register_cuda(std::string_view inputs, size_t bytes);

  Client& client_;
  std::string name_;
  std::optional<keel::os::SharedMemory> system_;
  std::optional<Tensor> cuda_;
};

}  // namespace keelrt::perf
