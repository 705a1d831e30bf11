// What a watched program waits for, from its samples.
//
// The time is cut into windows. One in which kernels nearly always run belongs to the GPU. In any other the GPU's idle
// time goes to the CPU if the threads that launch kernels were at work, and to the input if they slept or read files.
// The verdict is that of most windows, so that neither a slow start nor a checkpoint decides it.
#pragma once

#include "diagnose/finding.h"
#include "diagnose/probe/machine.h"
#include "diagnose/probe/samples.h"

namespace keelrt::diagnose {

struct Waiting {
  std::string verdict = "unknown";  // or "gpu", "cpu" or "input"
  double gpu_share = 0;             // of the time, like the next two
  double cpu_share = 0;
  double input_share = 0;
};

// The card whose memory the program took, and the busiest if there are several. Null if it had no CUDA context, or if
// NVML lists no card.
const GpuFacts* gpu_in_use(const Machine& machine, std::span<const Sample> samples);

bool has_context(const Sample& sample);

// From the end of its start-up to its last kernel. Failing that, while it had a CUDA context, or else all.
std::span<const Sample> working_span(std::span<const Sample> samples, const GpuFacts* gpu);

Waiting judge_waiting(std::span<const Sample> working, const GpuFacts* gpu);

std::vector<Finding> waiting_findings(const Waiting& waiting, std::span<const Sample> working, const GpuFacts* gpu);

}  // namespace keelrt::diagnose
