// For work that gains from every hardware thread, and wants to know where its time went.
#pragma once

namespace keel::os {

// The hardware threads in the process's affinity mask, capped by its cgroup quota. At least 1.
int usable_threads();

// The processor time of the calling thread.
double thread_cpu_seconds();

// Windows would round the standard library's sleep up to 16 ms.
void sleep_seconds(double seconds);

}  // namespace keel::os
