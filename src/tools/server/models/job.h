// One inference on its way through a model. A transport derives from it, to be told of its end.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tools/server/models/regions.h"
#include "tools/server/models/spec.h"
#include "tools/server/settings.h"

namespace keelrt::server {

class Job {
 public:
  virtual ~Job() = default;

  // Called once, on any thread, when `outputs` or `failure` is set. It must be quick and must not throw.
  virtual void finish() {}
  // Whether the client is known to have gone.
  [[nodiscard]] virtual bool is_abandoned() const { return false; }
  // Whether anyone still waits for the answer. It is quick, since a run asks between its kernels.
  [[nodiscard]] bool is_awaited() const {
    return !is_abandoned() && (answer_by == Clock::time_point::max() || Clock::now() < answer_by);
  }

  InferRequest request;
  std::vector<Output> outputs;
  std::optional<Refusal> failure;

  // Set by admit().
  struct Source {
    const Input* input = nullptr;
    Place place;
  };
  struct Destination {
    size_t output = 0;  // in the model's list
    std::optional<Place> place;
  };
  std::vector<Source> sources;  // in the model's order
  std::vector<Destination> destinations;
  int64_t rows = 1;
  bool fits_batch = false;  // otherwise it runs alone

  // Set by the queue.
  Clock::time_point arrived;
  Clock::time_point deadline;  // for leaving the queue
  Clock::time_point answer_by = Clock::time_point::max();
  uint64_t level = 0;
  bool is_late = false;
};

using Jobs = std::vector<std::shared_ptr<Job>>;

// Checks everything that can be known of a request before it runs, so that it cannot fail a batch, and fills in what it
// leaves out.
void admit(Job& job, const ModelSpec& model, const Regions& regions);

}  // namespace keelrt::server
