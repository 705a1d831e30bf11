// NVIDIA's management library, opened on first use. Only its queries are called, and any of them may be missing.
#pragma once

#include "tools/diagnose/probe/machine.h"
#include "tools/diagnose/probe/samples.h"

namespace keelrt::diagnose {

// Sets the driver's versions and the GPUs, or else the failure.
void describe_gpus(Machine& machine);

// The index of the card at a PCI address, such as "0000:01:00.0".
std::optional<int> index_at_address(const char* address);

// One reading, at once. Only a `full` one has the link, the memory and the processes, which cost the driver more.
GpuSample sample_gpu(int index, bool full = false);

}  // namespace keelrt::diagnose
