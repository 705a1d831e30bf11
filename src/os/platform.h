// Which platform this build is for, and what the parts of NVIDIA's driver are called there.
#pragma once

namespace keel::os {

#ifdef _WIN32
constexpr bool kIsWindows = true;
#else
constexpr bool kIsWindows = false;
#endif

#ifdef __aarch64__
constexpr bool kIsArm64 = true;
#else
constexpr bool kIsArm64 = false;
#endif

constexpr const char* kCudaLibrary = kIsWindows ? "nvcuda.dll" : "libcuda.so.1";
constexpr const char* kNvmlLibrary = kIsWindows ? "nvml.dll" : "libnvidia-ml.so.1";

}  // namespace keel::os
