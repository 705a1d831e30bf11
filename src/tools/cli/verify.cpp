// `keelrt verify`: the error of each output, and the first node that departs from the reference evaluator.
#include "keelrt/verify.hpp"

#include "tools/cli/commands.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {

bool verify_command(const ModelArguments& model, const InputArguments& input_arguments, double tolerance) {
  Inputs inputs(input_arguments);
  const Engine engine = load_engine(model);
  const std::vector<TensorView> views = inputs.complete(engine);
  const Stopwatch stopwatch;
  const Verification result = verify(engine, views, tolerance);
  tell("Checked {} kernels in {:.1f} s", result.kernels_checked, stopwatch.milliseconds() / 1000);
  for (const auto& [name, error, limit] : result.outputs)
    print_line("{}: error {:.2e}, {} the limit of {:.2e}", name, error, error > limit ? "over" : "within", limit);
  print_line("{}", result.summary);
  return result.verdict == Verdict::Agrees;
}

}  // namespace keelrt::tools::cli
