// `keelrt doctor`: whether this machine's GPUs work, and what about the machine would slow a job.
#pragma once

#include "tools/diagnose/doctor/chain.h"

namespace keelrt::diagnose {

// Of the JSON of both forms of `doctor`. It rises when a key goes or changes its meaning.
constexpr int kDoctorVersion = 1;

struct Checkup {
  Machine machine;
  DriverProbe driver;
  Samples samples;  // taken during the test kernels
  std::vector<Link> chain;
  std::vector<Finding> findings;
};

// `files` are those that a job will read.
Checkup check_machine(const std::vector<std::string>& files);

std::string to_text(const Checkup& checkup);
void to_json(Json& json, const Checkup& checkup);

}  // namespace keelrt::diagnose
