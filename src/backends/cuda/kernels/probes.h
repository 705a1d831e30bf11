// The work in one step of the arithmetic probes, whose parameters are (float* sink, int steps).
#pragma once

namespace keel::cuda {

constexpr int kProbeThreads = 256;
constexpr int kFmasPerStep = 256;    // for each thread
constexpr int kProductsPerStep = 8;  // matrix instructions for each warp, each on 16 rows
constexpr int kWgmmaColumns = 128;

}  // namespace keel::cuda
