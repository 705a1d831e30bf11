#include "tools/cli/commands.h"

#include "keelrt/values.hpp"
#include "os/nvidia_presence.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {

void check_tensor_types(const Engine& engine) {
  for (const auto& tensors : {engine.inputs(), engine.outputs()}) {
    for (const TensorInfo& tensor : tensors) {
      if (tensor.dtype > DType::BFloat16 && holds_numbers(tensor.dtype))
        reject("\"{}\" is {}, which only the Python, C++ and C APIs carry", tensor.name, to_string(tensor.dtype));
    }
  }
}

void tell_device(const Engine& engine, const Options& options) {
  const KeelrtEngineInfo& info = engine.info();
  tell("Device {}: {}; {} kernels; {}", info.device, info.device_name, info.kernels, info.precision);
  if (options.device == "auto" && info.device == std::string_view("cpu") && info.reason != keel::os::kNoNvidiaGpu)
    advise(formatted("There is {}", info.reason), "see `keelrt doctor`, or give --device cpu");
}

Engine load_engine(const ModelArguments& model) {
  Engine engine(model.path, model.options);
  check_tensor_types(engine);
  tell_device(engine, model.options);
  return engine;
}

void dump_command(const ModelArguments& model, const InputArguments& input_arguments, const std::string& stage) {
  Inputs inputs(input_arguments);
  std::vector<TensorView> views;
  if (!input_arguments.shapes.empty())
    views = inputs.complete(Engine(model.path, {.device = "cpu", .operators = model.options.operators}));
  print_line("{}", trimmed(dump(model.path, stage, model.options, views), "\n"));
}

}  // namespace keelrt::tools::cli
