// Sees every allocation and every dlopen() of the process, by standing in for the C library's functions.
#pragma once

#include <cstdint>
#include <string>

#include "base/function_ref.h"

namespace keel::test {

// The calls of the malloc family and of mmap that any thread makes while `work` runs. The GPU driver's own are left
// out, as it grows its queues at will on a busy card. Asking it for memory or a graph also allocates in KeelRT.
int64_t count_allocations(FunctionRef<void()> work);

// The names that dlopen() has been given, whether or not it found them, a line each.
std::string requested_libraries();

}  // namespace keel::test
