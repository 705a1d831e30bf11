// The causes of slowness that show in the machine's facts and samples alone, whatever the job is.
#pragma once

#include "tools/diagnose/finding.h"
#include "tools/diagnose/probe/machine.h"
#include "tools/diagnose/probe/samples.h"

namespace keelrt::diagnose {

// Of one card: power, heat, clocks, other processes, the link and the memory.
std::vector<Finding> gpu_findings(const Machine& machine, const GpuFacts& gpu, std::span<const Sample> under_load);

// Of the rest: quota, contention, the processor, WSL, mounts and CUDA's variables.
std::vector<Finding> host_findings(const Machine& machine, bool uses_gpu, std::span<const Sample> under_load);

// Both, ranked. `gpu` is null for a job on the CPU.
std::vector<Finding> machine_findings(const Machine& machine, const GpuFacts* gpu, std::span<const Sample> under_load);

// Why the driver cannot keep what it compiles from PTX; empty if it can.
std::string why_jit_is_not_kept(const Machine& machine);

}  // namespace keelrt::diagnose
