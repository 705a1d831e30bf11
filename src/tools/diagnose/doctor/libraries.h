// The CUDA libraries that a watched program loaded, and what is wrong with them.
#pragma once

#include <set>

#include "tools/diagnose/finding.h"
#include "tools/diagnose/probe/machine.h"

namespace keelrt::diagnose {

struct GpuLibrary {
  std::string path;
  std::vector<std::string> targets;  // such as "sm_80" and "compute_90"
  uint64_t gpu_code_bytes = 0;
  std::string runs;    // on the card: "native", "jit", "partly" or "no"; empty if no card is known
  int newer_cuda = 0;  // set if a driver for this version would do better
};

// A plug-in for CUDA that lies beside a loaded library, and cannot be loaded.
struct BrokenPlugin {
  std::string path;
  std::vector<std::string> missing;
};

struct Libraries {
  std::vector<GpuLibrary> with_gpu_code;
  bool has_driver = false;  // libcuda is among them
  std::vector<BrokenPlugin> broken_plugins;
  std::vector<std::string> clashing_packages;  // that were installed into the folder of a loaded one
};

// `mapped` are the files of the program's address spaces, and `library_path` is its LD_LIBRARY_PATH.
Libraries check_libraries(const std::set<std::string>& mapped, const std::string& library_path, const Machine& machine,
                          const GpuFacts* gpu);

struct Outcome {
  bool used_gpu = false;
  bool failed = false;
};

std::vector<Finding> library_findings(const Libraries& libraries, const Machine& machine, const GpuFacts* gpu,
                                      Outcome outcome);

void to_json(Json& json, const Libraries& libraries);
void from_json(const Json& json, Libraries& libraries);

}  // namespace keelrt::diagnose
