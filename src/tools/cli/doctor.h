// The subcommand `doctor`.
#pragma once

#include <string>
#include <vector>

namespace keelrt::tools::cli {

struct DoctorArguments {
  std::vector<std::string> command;  // to watch
  std::vector<std::string> data;
  std::string output;
  bool json = false;
};

// Returns the exit status: the command's, if there is one, and else 3 for a broken link. If a signal killed the
// command, it does not return.
int doctor_command(const DoctorArguments& arguments);

}  // namespace keelrt::tools::cli
