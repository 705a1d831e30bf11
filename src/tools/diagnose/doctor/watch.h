// `keelrt doctor -- COMMAND`: runs any program, samples it and its children from outside, and says what it waits for.
#pragma once

#include <csignal>

#include "os/child.h"
#include "tools/diagnose/doctor/libraries.h"
#include "tools/diagnose/doctor/waiting.h"

namespace keelrt::diagnose {

struct Watch {
  // What was seen.
  std::vector<std::string> command;
  keel::os::Ending ending;
  Machine machine;
  Samples samples;
  Libraries libraries;

  // What follows from it.
  bool used_gpu = false;
  std::optional<GpuFacts> gpu;
  double start_seconds = 0;  // of the stretch that the rest is about
  GpuSummary gpu_load;
  HostSummary host_load;
  Waiting waiting;
  std::string verdict;  // that of `waiting`, or "throttled"
  std::vector<Finding> findings;

  // A program that was told to stop has not failed.
  [[nodiscard]] bool failed() const {
    return ending.status != 0 && ending.status != 128 + SIGINT && ending.status != 128 + SIGTERM;
  }
};

// `files` are its input, beside those that it names or opens. If it does not start, only `ending` means anything.
Watch watch_command(const std::vector<std::string>& command, std::vector<std::string> files,
                    keel::os::ChildOutput output);

std::string to_text(const Watch& watch);
void to_json(Json& json, const Watch& watch);

}  // namespace keelrt::diagnose
