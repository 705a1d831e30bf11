#include "tools/cli/trtexec/command.h"

#include <filesystem>
#include <map>

#include "keelrt/device.h"
#include "os/path.h"
#include "os/terminal.h"
#include "tools/cli/commands.h"
#include "tools/cli/trtexec/exports.h"
#include "tools/cli/trtexec/log.h"
#include "tools/cli/trtexec/summary.h"
#include "tools/common/files.h"

namespace keelrt::tools::cli::trtexec {
namespace {

constexpr std::string_view kHelp = R"(Usage: keelrt trtexec --onnx=MODEL | --loadEngine=ENGINE [FLAGS]

Takes the flags of trtexec 8.6 to 11.1. One that has no meaning here is accepted with a notice, or refused if ignoring
it would change the results. Values are written --flag=value.

Building   --saveEngine=FILE  --skipInference  --builderOptimizationLevel=0..5  --timingCacheFile=FILE
           --errorOnTimingCacheMiss  --memPoolSize=workspace:SIZE  --device=N|cpu
Shapes     --minShapes=NAME:1x3x224x224,...  --optShapes  --maxShapes  --shapes  --profile=N  --useProfile=N
Precision  --fp16  --bf16  --best  --noTF32  --stronglyTyped  --precisionConstraints=prefer|obey
           --layerPrecisions=NODE:fp32,...  --layerOutputTypes  --inputIOFormats  --outputIOFormats
Running    --warmUp=MS  --duration=S  --iterations=N  --infStreams=N  --noDataTransfers  --exposeDMA
           --sleepTime=MS  --idleTime=MS  --loadInputs=NAME:FILE,...
Reports    --avgRuns=N  --percentile=P,...  --dumpOutput  --dumpProfile  --dumpLayerInfo  --dumpOptimizationProfile
           --dumpRawBindingsToFile  --exportTimes=FILE  --exportOutput  --exportProfile  --exportLayerInfo
           --getPlanVersionOnly)";

std::string default_precision(const std::string& device_name) {
  KeelrtDevice* device = nullptr;
  detail::check(keelrt_device_open(device_name.c_str(), &device));
  const KeelrtDeviceInfo& info = *keelrt_device_info(device);
  return info.ordinal >= 0 && info.has_tf32 != 0 ? "tf32" : "fp32";
}

Engine open_engine(const Flags& flags) {
  Options options{.device = flags.device, .on_notice = [](std::string_view message) { warn("{}", message); }};
  const Stopwatch clock;
  const BuildOptions& wanted = flags.build;
  if (!flags.load_engine.empty()) {
    if (!flags.onnx.empty() || !flags.precision.empty() || !wanted.profiles.empty() ||
        !wanted.node_precisions.empty() || wanted.level || wanted.workspace_limit || !wanted.timing_cache.empty())
      warn(
          "With --loadEngine the flags for building are ignored: the engine file has its own; drop them, or give "
          "--onnx");
    Engine engine(flags.load_engine, options);
    inform("Engine deserialized in {:.6g} sec.", clock.milliseconds() / 1e3);
    return engine;
  }
  options.precision = flags.precision.empty() ? default_precision(flags.device) : flags.precision;
  const auto bar = std::make_shared<ProgressBar>();
  options.on_notice = [bar](std::string_view message) {
    bar->clear();
    warn("{}", message);
  };
  BuildOptions shown = wanted;
  if (keel::os::errors_go_to_terminal()) shown.on_progress = bar->callback();
  Engine engine = build(flags.onnx, options, shown);
  bar->clear();
  inform("{}", tuning_summary(build_info(engine)));
  if (flags.error_on_cache_miss && build_info(engine).timed > 0)
    reject("--errorOnTimingCacheMiss: {} kernel sizes were not in the timing cache", build_info(engine).timed);
  inform("Engine built in {:.6g} sec.", clock.milliseconds() / 1e3);
  return engine;
}

// Inputs and outputs keep the model's types and are row-major, so a format can only confirm that.
void check_formats(const char* flag, const std::vector<std::string>& formats, std::span<const TensorInfo> tensors) {
  static const std::map<DType, std::string> kNames{
      {DType::Float32, "fp32"}, {DType::Float16, "fp16"}, {DType::BFloat16, "bf16"}};
  if (formats.size() > 1 && formats.size() != tensors.size())
    reject("{} lists {} formats for {} tensors", flag, formats.size(), tensors.size());
  for (size_t index = 0; index < tensors.size() && !formats.empty(); ++index) {
    const DType dtype = tensors[index].dtype;
    const std::string actual = (kNames.contains(dtype) ? kNames.at(dtype) : to_string(dtype)) + ":chw";
    const std::string& asked = formats[formats.size() == 1 ? 0 : index];
    if (asked != actual && !asked.starts_with(actual + "+"))
      reject("{}={} is refused: \"{}\" is {} in the model, and KeelRT keeps that", flag, asked, tensors[index].name,
             actual);
  }
}

void describe_engine(const Engine& engine, const Flags& flags) {
  const KeelrtEngineInfo& info = engine.info();
  inform("Selected Device: {} ({}); {} kernels; {}", info.device_name, info.device, info.kernels, info.precision);
  if (flags.device == "auto" && info.device == std::string_view("cpu"))
    warn("{}", notice_text(formatted("Running on the CPU: {}", info.reason), "give --cpuOnly if that is meant"));
  if (!flags.reports.dump_shape_profiles) return;
  int number = 0;
  for (const Profile& profile : profiles(engine)) {
    for (const auto& [name, range] : profile) {
      inform("Model input {} (profile {}): min={}, opt={}, max={}", name, number, shape_text(range.min),
             shape_text(range.opt), shape_text(range.max));
    }
    ++number;
  }
}

// A file holds the elements and nothing else.
void load_inputs(const Flags& flags, std::span<const TensorView> inputs) {
  for (const auto& [pattern, path] : flags.input_files) {
    bool matched = false;
    for (const TensorView& input : inputs) {
      if (!keel::matches_pattern(input.name(), pattern)) continue;
      const std::string bytes = concerning(path, [&] { return read_file(path); });
      const size_t needed = byte_count(input.dtype(), input.shape());
      if (bytes.size() != needed)
        reject("{} has {} bytes, but the input {} needs {}", path, bytes.size(), describe(input), needed);
      std::ranges::copy(bytes, static_cast<char*>(input.data()));
      inform("Using values loaded from {} for input {}", path, input.name());
      matched = true;
    }
    if (!matched) reject("--loadInputs: the model has no input \"{}\"", pattern);
  }
}

void infer(const Engine& engine, const Flags& flags) {
  const std::vector<Profile> all = profiles(engine);
  if (flags.used_profile >= std::max<size_t>(all.size(), 1))
    reject("--useProfile={}: the engine has {} profiles", flags.used_profile, std::max<size_t>(all.size(), 1));
  Inputs sources(
      flags.shapes, [](std::string_view line, bool is_warning) { log_line(is_warning ? 'W' : 'I', line); },
      all.empty() ? Profile() : all[flags.used_profile]);
  const std::vector<TensorView> inputs = sources.complete(engine);
  load_inputs(flags, inputs);
  if (!flags.skip_inference) {
    Timing timing = flags.timing;
    const bool is_gpu = engine.info().device != std::string_view("cpu");
    timing.transfers = timing.transfers && is_gpu;
    inform("Data transfers: {}; CUDA graph: {}; streams: {}",
           !timing.transfers ? "off"
           : timing.overlaps ? "on, overlapped"
                             : "on, exposed",
           is_gpu ? "on" : "off", timing.streams);
    inform("Starting inference");
    const Trace trace = run_queries(engine, inputs, timing);
    print_summary(trace, timing, flags.reports);
    export_trace(trace, inputs, flags.reports);
  }
  export_layers(engine, inputs, flags.reports);
}

void execute(const Flags& flags) {
  for (const std::string& notice : flags.notices) warn("{}", notice);
  check_export_paths(flags.reports);
  if (!flags.save_engine.empty()) check_engine_path(flags.save_engine, flags.build.timing_cache);
  const Engine engine = open_engine(flags);
  if (flags.only_version) return inform("Engine file format version: {}", build_info(engine).format_version);
  describe_engine(engine, flags);
  check_formats("--inputIOFormats", flags.input_formats, engine.inputs());
  check_formats("--outputIOFormats", flags.output_formats, engine.outputs());
  if (!flags.save_engine.empty()) {
    save(engine, flags.save_engine);
    inform("Created engine with size: {:.6g} MiB",
           static_cast<double>(std::filesystem::file_size(keel::os::system_path(flags.save_engine))) / (1 << 20));
  }
  const Reports& reports = flags.reports;
  if (flags.skip_inference) inform("Skipped inference phase since --skipInference is added.");
  if (flags.skip_inference && !reports.dump_layers && reports.layers_file.empty()) return;
  check_tensor_types(engine);
  infer(engine, flags);
}

}  // namespace

int command(std::span<const std::string> arguments) {
  const auto banner = [&](std::string_view state) {
    print_line("&&&& {} KeelRT.trtexec [KeelRT v{}] # keelrt trtexec {}", state, version(), joined(arguments, " "));
    std::fflush(stdout);
  };
  banner("RUNNING");
  try {
    const Flags flags = parse_flags(arguments);
    flags.help ? print_line("{}", kHelp) : execute(flags);
  } catch (const std::exception& error) {
    log_line('E', error.what());
    banner("FAILED");
    return 1;
  }
  banner("PASSED");
  return 0;
}

}  // namespace keelrt::tools::cli::trtexec
