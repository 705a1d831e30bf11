// Measures one level of load, by perf_analyzer's rule of stability.
#pragma once

#include <map>

#include "tools/perf/load.h"
#include "tools/perf/served_model.h"

namespace keelrt::perf {

// Times are in seconds.
struct Measurement {
  Level level;
  bool is_stable = true;
  int64_t requests = 0;
  double throughput = 0;  // of inferences: requests times their batch size
  double latency = 0;     // the mean, or the percentile that was asked for
  double mean = 0;
  double deviation = 0;
  std::map<int, double> percentiles;
  double sending = 0;
  double receiving = 0;
  int64_t sends = 0;
  int64_t late_sends = 0;
  double worst_lateness = 0;
  double generator_share = 0;  // see Load::busiest_share()
  std::optional<ServerTotals> server;
};

// From now on Ctrl-C and SIGTERM make measure() fail, so that the server's shared memory is given back.
void catch_interrupts();

Measurement measure(Client& client, const ServedModel& model, const LoadPlan& plan, const Arguments& arguments,
                    Level level);

}  // namespace keelrt::perf
