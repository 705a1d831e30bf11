// The geometry of one kernel launch.
#pragma once

#include <cstdint>

namespace keel::cuda {

struct Extent3 {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;

  [[nodiscard]] int64_t count() const { return x * y * z; }
};

struct LaunchShape {
  Extent3 blocks;
  Extent3 threads;
  int64_t shared_bytes = 0;  // dynamic
  Extent3 cluster;           // in blocks; divides `blocks`
  bool backward = false;     // the kernel works from the end of its output to the start
};

}  // namespace keel::cuda
