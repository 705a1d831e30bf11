// MinGW's std::chrono::steady_clock is the time of day, which jumps and counts microseconds at best. The linker sends
// its callers here instead: see ../CMakeLists.txt.
#include <chrono>

#include "os/windows/system.h"

namespace keel::os {

std::chrono::steady_clock::time_point steady_now() noexcept asm("__wrap_" KEEL_STEADY_CLOCK);

std::chrono::steady_clock::time_point steady_now() noexcept {
  LARGE_INTEGER rate;
  LARGE_INTEGER count;
  QueryPerformanceFrequency(&rate);
  QueryPerformanceCounter(&count);
  const std::chrono::nanoseconds fraction(count.QuadPart % rate.QuadPart * std::nano::den / rate.QuadPart);
  return std::chrono::steady_clock::time_point(std::chrono::seconds(count.QuadPart / rate.QuadPart) + fraction);
}

}  // namespace keel::os
