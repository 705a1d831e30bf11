// `keelrt build`: tunes a model and saves it as an engine file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/commands.h"

namespace keelrt::tools::cli {

struct BuildArguments {
  std::string output;
  std::vector<std::string> shapes, min_shapes, opt_shapes, max_shapes;
  std::vector<std::string> node_precisions;
  std::optional<int> level;
  std::string workspace;
  std::string timing_cache;
  std::optional<bool> progress;  // by default, on a terminal
};

void build_command(const ModelArguments& model, const BuildArguments& arguments);

}  // namespace keelrt::tools::cli
