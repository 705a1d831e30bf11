// The threads of a job. Workers prepare images straight into a ring of pinned batches; runners each take a full batch
// through the model, on a stream of their own, so one's copies overlap another's kernels; a writer stores the rows in
// order and frees the batch. So memory is that of the ring, however many images there are.
#pragma once

#include "base/function_ref.h"
#include "tools/images/preparer.h"
#include "tools/images/results.h"
#include "tools/images/verdict.h"

namespace keelrt::tools::images {

struct Job {
  const Engine& engine;
  const Folder& folder;
  Preparation preparation;
  RowFormat format;
  std::vector<const char*> outputs;
  int64_t batch = 1;         // the most images in a run
  int64_t fixed_batch = -1;  // the rows that the model needs in every run, if it fixes them
  int workers = 1;
  bool is_on_gpu = false;
};

// An image could not be read for a fault of the machine, which no row must be blamed for.
class JobStopped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Does the images that `results` lacks. Meanwhile it calls `watch` on this thread, several times a second and at the
// end, with the images that have failed since the last call.
StageTimes run_pipeline(const Job& job, Results& results, keel::FunctionRef<void(std::span<const ImageOutcome>)> watch);

}  // namespace keelrt::tools::images
