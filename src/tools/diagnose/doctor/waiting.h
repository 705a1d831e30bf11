// What a watched program waits for, from its samples.
//
// The time is cut into windows. One in which kernels nearly always run belongs to the GPU. In any other the GPU's idle
// time goes to the CPU if the threads that launch kernels were at work, and to the input if they slept or read files.
// The verdict is that of most windows, so that neither a slow start nor a checkpoint decides it.
#pragma once

#include "tools/diagnose/finding.h"
#include "tools/diagnose/probe/machine.h"
#include "tools/diagnose/probe/samples.h"

namespace keelrt::diagnose {

constexpr double kBusyCores = 0.6;
// Python's imports read about 5 MB/s, and one core decodes about 20 MB/s of JPEGs.
constexpr double kLoadingBytesPerSecond = 8e6;
constexpr double kOftenOnStorage = 0.3;

struct Waiting {
  std::string verdict = "unknown";  // or "gpu", "cpu" or "input"
  double gpu_share = 0;             // of the time, like the next two
  double cpu_share = 0;
  double input_share = 0;
  // The longest run of windows with each of those two waits, from which the evidence is taken.
  std::span<const Sample> cpu_stretch{};
  std::span<const Sample> input_stretch{};
};

// The card on which memory was taken meanwhile, and the busiest if there are several. Null if there is none.
const GpuFacts* woken_gpu(const Machine& machine, std::span<const Sample> samples);

bool has_context(const Sample& sample);
// The most at one time.
int gpu_processes_in(std::span<const Sample> samples);
// Of the card's limit.
std::optional<double> power_share(const GpuSummary& load, const GpuFacts& gpu);

// From the end of its start-up to its last kernel. Failing that, while it had a CUDA context, or else all.
std::span<const Sample> working_span(std::span<const Sample> samples, const GpuFacts* gpu);

Waiting judge_waiting(std::span<const Sample> working, const GpuFacts* gpu);

// Of the time before and after `working`, a part of `all`, if it is long.
std::vector<Finding> idle_end_findings(std::span<const Sample> all, std::span<const Sample> working);

std::vector<Finding> waiting_findings(const Waiting& waiting, std::span<const Sample> working, const GpuFacts* gpu);

}  // namespace keelrt::diagnose
