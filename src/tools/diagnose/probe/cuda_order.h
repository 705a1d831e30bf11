// Which of NVML's cards each CUDA ordinal is. CUDA puts the fastest card first and follows CUDA_VISIBLE_DEVICES, while
// NVML does neither, so only a UUID or a PCI address ties the two together.
#pragma once

#include "os/library.h"
#include "tools/diagnose/probe/machine.h"

namespace keelrt::diagnose {

// From where the system or WSL keeps it. If it is in neither place, the failure is that of the first.
keel::os::Library open_cuda_library();

// Sets `cuda_order` as this process sees the cards. It starts CUDA, so call it after probe_machine().
void find_cuda_order(Machine& machine);

// The same for a program that had the machine's `environment`. CUDA must not have been started, nor other threads.
void find_cuda_order_of_program(Machine& machine);

}  // namespace keelrt::diagnose
