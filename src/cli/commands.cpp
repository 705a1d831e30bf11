#include "cli/commands.h"

#include "cli/text.h"

namespace keelrt::cli {

Engine load_engine(const ModelArguments& model) {
  Engine engine(model.path, model.options);
  const KeelrtEngineInfo& info = engine.info();
  tell("Device {}: {}; {} kernels; {}", info.device, info.device_name, info.kernels, info.precision);
  if (model.options.device == "auto") tell("Chosen by --device auto: {}", info.reason);
  return engine;
}

void dump_command(const ModelArguments& model, const std::string& stage) {
  print_line("{}", trimmed(dump(model.path, stage, model.options), "\n"));
}

}  // namespace keelrt::cli
