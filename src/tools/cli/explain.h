// `keelrt explain` and `keelrt compare`.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/commands.h"

namespace keelrt::tools::cli {

struct ExplainArguments {
  double seconds = 2;
  bool copies = false;
  bool pinned = false;
  double gap_seconds = 0;
  bool all_steps = false;
  bool json = false;
  std::string html;
  std::string trace;
  std::vector<std::string> cards;  // each a list with commas
  bool measures = false;           // whether any flag says how to run the model
};

struct CompareArguments {
  std::string first;
  std::string second;
  bool json = false;
};

// The model may also be a saved report.
void explain_command(const ModelArguments& model, const InputArguments& input_arguments,
                     const ExplainArguments& explain);
void compare_command(const CompareArguments& compare);

}  // namespace keelrt::tools::cli
