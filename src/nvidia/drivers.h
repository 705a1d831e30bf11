// NVIDIA's driver branches. CUDA versions are written as in CUDA_VERSION: 12040 is 12.4.
#pragma once

#include <string>

namespace keel::nvidia {

// The first CUDA whose driver reads fatbins that are compressed with Zstandard.
constexpr int kZstandardCuda = 12040;

// The first Linux driver for a CUDA version, such as 550; 0 if it is not known.
int driver_for(int cuda);

// "12.4"
std::string cuda_text(int cuda);
// "driver 550 (CUDA 12.4)"
std::string driver_text(int cuda);

}  // namespace keel::nvidia
