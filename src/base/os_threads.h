// For work that gains from every hardware thread, and wants to know where its time went.
#pragma once

namespace keel::os {

// The hardware threads in the process's affinity mask, capped by its cgroup quota. At least 1.
int usable_threads();

// The processor time of the calling thread.
double thread_cpu_seconds();

}  // namespace keel::os
