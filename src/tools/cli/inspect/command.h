// The subcommand `inspect`.
#pragma once

#include <string>

namespace keelrt::tools::cli {

struct InspectArguments {
  std::string path;
  std::string gpus;  // names with commas between them; the default is this machine's
  bool json = false;
};

void inspect_command(const InspectArguments& arguments);

}  // namespace keelrt::tools::cli
