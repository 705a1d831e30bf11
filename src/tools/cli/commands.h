// The subcommands, and their arguments as plain data. A subcommand that fails throws.
#pragma once

#include <string>

#include "keelrt/keelrt.hpp"
#include "tools/cli/inputs.h"
#include "tools/common/stopwatch.h"

namespace keelrt::tools::cli {

struct ModelArguments {
  std::string path;
  Options options;
};

struct BenchArguments {
  double seconds = 3;
  int64_t runs = 0;  // overrides `seconds`
  double warm_up_seconds = 0.3;
  bool copies = false;
  bool profile = false;
  bool json = false;
};

// `output` is empty if the outputs are not to be saved.
void run_command(const ModelArguments& model, const InputArguments& input_arguments, const std::string& output);
void bench_command(const ModelArguments& model, const InputArguments& input_arguments, const BenchArguments& bench);
// Returns whether the model agrees with the reference.
bool verify_command(const ModelArguments& model, const InputArguments& input_arguments, double tolerance);
void dump_command(const ModelArguments& model, const InputArguments& input_arguments, const std::string& stage);

// Fails if the command cannot carry one of the engine's inputs or outputs.
void check_tensor_types(const Engine& engine);
// Says which device the engine got and, if a GPU had to be passed over, why.
void tell_device(const Engine& engine, const Options& options);
// Loads the model, and does both.
Engine load_engine(const ModelArguments& model);

}  // namespace keelrt::tools::cli
