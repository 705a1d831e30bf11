// `keelrt run`: one run, a summary of each output, and the outputs in a file.
#include "tools/cli/commands.h"
#include "tools/common/tensor_files.h"
#include "tools/common/text.h"
#include "tools/common/values.h"

namespace keelrt::tools::cli {

void run_command(const ModelArguments& model, const InputArguments& input_arguments, const std::string& output) {
  if (!output.empty()) check_npz_path(output);
  Inputs inputs(input_arguments);
  const Engine engine = load_engine(model);
  inputs.fall_back_on(engine);
  const std::vector<Tensor> outputs = engine.run(inputs.complete(engine.inputs()));
  if (!output.empty()) {
    write_npz(output, outputs);
    tell("Saved the outputs in {}", output);
  }
  for (const Tensor& each : outputs) print_summary(each);
}

}  // namespace keelrt::tools::cli
