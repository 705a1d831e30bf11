// Runs queries as trtexec does, and times the parts of each.
//
// A stream computes one query at a time. So that one query's copies overlap another's kernels, it has two lanes, each a
// thread with its own pinned and device buffers, which take turns at computing.
#pragma once

#include <span>
#include <vector>

#include "tools/cli/trtexec/flags.h"

namespace keelrt::tools::cli::trtexec {

// In milliseconds from the start of the warm-up.
struct Interval {
  double start = 0;
  double end = 0;

  [[nodiscard]] double length() const { return end - start; }
};

struct Query {
  Interval enqueue, upload, compute, download;

  [[nodiscard]] double latency() const { return upload.length() + compute.length() + download.length(); }
};

struct Trace {
  size_t warm_up_queries = 0;
  std::vector<Query> queries;   // by their start; never empty
  std::vector<Tensor> outputs;  // on the host
};

// The inputs are on the host.
Trace run_queries(const Engine& engine, std::span<const TensorView> inputs, const Timing& timing);

}  // namespace keelrt::tools::cli::trtexec
