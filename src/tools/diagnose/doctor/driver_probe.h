// Starts the CUDA driver step by step and runs a test kernel on each GPU, noting what happens as plain data.
#pragma once

#include "tools/diagnose/probe/machine.h"
#include "tools/diagnose/probe/samples.h"

namespace keelrt::diagnose {

struct KernelTest {
  std::string device;  // "cuda:N"
  std::string name;
  std::string kernels;  // the tier
  std::string failure;  // empty if the result was right
  double round_trip_seconds = 0;
  double upload_bytes_per_second = 0;  // from pinned memory
};

struct DriverProbe {
  keel::os::NvidiaSystem system;
  std::string library_failure;  // why libcuda.so.1 does not load
  std::string library_path;
  std::optional<int> cuda_version;
  std::optional<int> start_error;  // of cuInit: 0 if it started
  std::string start_error_name;
  std::string refusal;  // why KeelRT will not use a driver that started
  std::vector<KernelTest> tests;
};

// It keeps each GPU's link busy for a moment, so that samples taken meanwhile show it awake.
DriverProbe probe_driver();

void to_json(nlohmann::ordered_json& json, const DriverProbe& probe);
void from_json(const nlohmann::ordered_json& json, DriverProbe& probe);

}  // namespace keelrt::diagnose
