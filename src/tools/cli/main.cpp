// The command line of `keelrt`. It exits with 0, with 1 after a failure, with 2 after a mistake in its flags, or with
// 3 if `verify` finds a departure, `doctor` a broken link, or `run --images` an image that it cannot read. Only this
// file includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>

#include "keelrt/operators.hpp"
#include "nvidia/architectures.h"
#include "os/main.h"
#include "os/mapped_file.h"
#include "os/platform.h"
#include "tools/cli/build.h"
#include "tools/cli/build_support.h"
#include "tools/cli/commands.h"
#include "tools/cli/companions.h"
#include "tools/cli/doctor.h"
#include "tools/cli/explain.h"
#include "tools/cli/images.h"
#include "tools/cli/inspect/command.h"
#include "tools/cli/trtexec/command.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kMisuse = 2;
constexpr int kDeparture = 3;

struct Arguments {
  ModelArguments model{.options = {.device = "auto"}};
  InputArguments inputs;
  BenchArguments bench;
  BuildArguments build;
  ExplainArguments explain;
  CompareArguments compare;
  std::string output;
  std::string stage = "plan";
  double tolerance = 0;
  bool departs = false;  // the result of `verify`, or of a job with an image that failed
  DoctorArguments doctor;
  InspectArguments inspect;
  int status = 0;  // the result of `doctor`
};

// CLI11's own ranges let NaN through, and print their limits to six decimal places.
CLI::Validator number_from(int least, int greatest) {
  const auto fault = [=](const std::string& text) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(text, value) && value >= least && value <= greatest;
    return fits ? "" : formatted("\"{}\" is not a number from {} to {}", text, least, greatest);
  };
  return {fault, ""};
}

// The library checks these values.
CLI::Option* add_choice(CLI::App& command, const char* flag, std::string& value, const std::string& help) {
  return command.add_option(flag, value, help)->transform(lower_case)->type_name("NAME");
}

CLI::App& add_command(CLI::App& app, const char* name, const char* help, ModelArguments& model) {
  CLI::App& command = *app.add_subcommand(name, help);
  Options& options = model.options;
  command.add_option("model", model.path, "An ONNX model or an engine file")->required()->type_name("FILE");
  add_choice(command, "--device", options.device, "auto (the default), cpu, cuda or cuda:N");
  add_choice(command, "--precision", options.precision,
             "fp32, tf32, fp16 or bf16 (default: an engine file's, else fp32)");
  command.add_option("--threads", options.threads, "Threads on the CPU (default: all that the process may use)")
      ->check(number_from(0, 4096));
  add_choice(command, "--cpu-isa", options.cpu_isa,
             keel::os::kIsArm64 ? "Force an instruction set: baseline or neon_dot"
                                : "Force an instruction set: baseline, avx2, avx_vnni, avx512, avx512_vnni or amx");
  add_choice(command, "--gpu-tier", options.gpu_tier, "Force a tier of GPU kernels: " + keel::nvidia::tier_names("or"));
  const auto set_limit = [&options](const std::string& size) {
    options.gpu_memory_limit = concerning("--gpu-memory-limit", [&] { return parse_memory_size(size); });
  };
  command.add_option_function<std::string>("--gpu-memory-limit", set_limit, "The most GPU memory to use, such as 2G")
      ->type_name("SIZE");
  const auto add_functions = [&options](const std::vector<std::string>& paths) {
    Operators operators;
    for (const std::string& path : paths) {
      const keel::SharedBytes file = concerning(path, [&] { return keel::os::map_file(path); });
      operators.add_functions(std::as_bytes(std::span(file.bytes)));
    }
    options.operators = operators.share();
  };
  command
      .add_option_function<std::vector<std::string>>("--functions", add_functions,
                                                     "ONNX functions that define custom operators; repeatable")
      ->type_name("FILE")
      ->allow_extra_args(false);
  return command;
}

void add_shapes_flag(CLI::App& command, InputArguments& inputs) {
  command.add_option("--shapes", inputs.shapes, "Shapes of the inputs, such as ids:1x128,mask:1x128 or '*:1x128'")
      ->type_name("NAME:SHAPE")
      ->allow_extra_args(false);
}

void add_input_flags(CLI::App& command, InputArguments& inputs) {
  command
      .add_option("-i,--input", inputs.files,
                  "An image, or a .npy, .npz or ONNX .pb file; repeatable (default: random inputs)")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  add_shapes_flag(command, inputs);
  command.add_flag("--random", inputs.random, "Make up the inputs that --input leaves out");
  command.add_option("--seed", inputs.seed, "Of random inputs (default: 0)");
}

CLI::Option* add_grouped(CLI::App& command, const char* group, const char* flag, auto& value, const char* type,
                         const char* help) {
  return command.add_option(flag, value, help)->type_name(type)->allow_extra_args(false)->group(group);
}

CLI::Validator one_of(std::vector<std::string> words) { return CLI::IsMember(std::move(words), CLI::ignore_case); }

void add_image_flags(CLI::App& command, InputArguments& inputs) {
  constexpr const char* kGroup = "Preparing images";
  ImageArguments& images = inputs.images;
  const auto noted = [&](CLI::Option* option) {
    return option->each([&inputs, option](const std::string& /*value*/) { inputs.image_flag = option->get_name(); });
  };
  const auto add = [&](const char* flag, auto& value, const char* type, const char* help) {
    return noted(add_grouped(command, kGroup, flag, value, type, help));
  };
  add("--size", images.size, "HxW", "Of the model's input, if the model leaves it open");
  add("--resize", images.resize, "N|HxW", "The shorter side before the crop, or both (default: 256 for 224)");
  noted(command.add_flag("--letterbox", images.letterbox, "Fit the whole picture in and pad it, as YOLO does"))
      ->group(kGroup)
      ->excludes("--resize");
  add("--interpolation", images.interpolation, "NAME", "Default: bilinear, or OpenCV's linear in a letterbox")
      ->transform(one_of({"linear", "bilinear", "bicubic", "lanczos"}));
  add("--channel-order", images.channel_order, "NAME", "Default: rgb")->transform(one_of({"rgb", "bgr"}));
  add("--layout", images.layout, "NAME", "Default: by the input's shape")->transform(one_of({"nchw", "nhwc"}));
  add("--scale", images.scale, "X", "A byte's factor, before the mean (default: 1/255)")->check(CLI::PositiveNumber);
  add("--mean", images.mean, "X,X,X", "Default: ImageNet's, or 0 with --scale, --letterbox or one channel")
      ->delimiter(',');
  add("--std", images.deviation, "X,X,X", "Default: ImageNet's, or 1 in those cases")->delimiter(',');
  add("--max-pixels", images.max_pixels, "N", "Larger images are reported, not read")->check(number_from(1, INT_MAX));
}

void add_job_flags(CLI::App& command, ImageArguments& images) {
  constexpr const char* kGroup = "A folder of images";
  CLI::Option* folder =
      add_grouped(command, kGroup, "--images", images.folder, "DIR", "Run every image under this folder");
  folder->excludes("--input", "--shapes", "--random", "--seed");
  const auto add = [&](const char* flag, auto& value, const char* type, const char* help) {
    return add_grouped(command, kGroup, flag, value, type, help)->needs(folder);
  };
  add("--format", images.format, "NAME", "Of the rows (default: by --output's name, else csv)")
      ->transform(one_of({"csv", "jsonl", "npy"}));
  add("--batch", images.batch, "N", "Images in each run of the model")->check(number_from(1, 65536));
  add("--workers", images.workers, "N", "Threads that read and decode (default: all)")->check(number_from(1, 1024));
  command.add_flag("--restart", images.restart, "Begin an unfinished job again")->group(kGroup)->needs(folder);
  command.add_flag("--progress,!--no-progress", images.progress, "Show a progress bar (default: on a terminal)")
      ->group(kGroup)
      ->needs(folder);
}

void add_bench_flags(CLI::App& command, BenchArguments& bench) {
  constexpr int kDay = 86400;
  CLI::Option* seconds = command.add_option("--seconds", bench.seconds, "Length of the steady state");
  seconds->check(number_from(0, kDay))->capture_default_str();
  command.add_option("--runs", bench.runs, "Time this many runs instead")
      ->check(number_from(1, 1'000'000'000))
      ->excludes(seconds);
  command.add_option("--warm-up", bench.warm_up_seconds, "Seconds of untimed runs after the first")
      ->check(number_from(0, kDay))
      ->capture_default_str();
  command.add_flag("--copies", bench.copies, "Keep inputs and outputs on the host, so that a GPU's copies are timed");
  command.add_flag("--profile", bench.profile, "Also time each kernel");
  command.add_flag("--json", bench.json, "Print the results as JSON");
}

void add_build_flags(CLI::App& command, BuildArguments& build) {
  const auto add_list = [&](const char* flag, std::vector<std::string>& values, const char* type, const char* help) {
    command.add_option(flag, values, help)->type_name(type)->allow_extra_args(false);
  };
  command.add_option("-o,--output", build.output, "The engine file (default: the model's name with .plan)")
      ->type_name("FILE");
  add_list("--min-shapes", build.min_shapes, "NAME:SHAPE", "The smallest shapes; naming an input again adds a profile");
  add_list("--opt-shapes", build.opt_shapes, "NAME:SHAPE", "The usual shapes");
  add_list("--max-shapes", build.max_shapes, "NAME:SHAPE", "The largest shapes");
  add_list("--shapes", build.shapes, "NAME:SHAPE", "The same as --opt-shapes");
  add_list("--node-precision", build.node_precisions, "NODES:NAME",
           "A precision for some ONNX nodes, such as '/head/*:fp32'");
  command.add_option("--level", build.level, "From 0, which times nothing, to 5 (default: 3)")
      ->check(number_from(0, 5));
  command.add_option("--workspace", build.workspace, "The most scratch memory for one kernel, such as 256M")
      ->type_name("SIZE");
  command.add_option("--timing-cache", build.timing_cache, "Timings to reuse and add to")->type_name("FILE");
  command.add_flag("--progress,!--no-progress", build.progress, "Show a progress bar (default: on a terminal)");
}

void define_explain(CLI::App& app, Arguments& given) {
  ExplainArguments& explain = given.explain;
  CLI::App& command = add_command(app, "explain", "Say what limits a model's speed, and what to do", given.model);
  command.get_option("model")->description("An ONNX model, an engine file, or a report that --json saved");
  add_input_flags(command, given.inputs);
  command.add_option("--seconds", explain.seconds, "How long to time runs and steps")
      ->check(number_from(0, 3600))
      ->capture_default_str();
  command.add_flag("--copies", explain.copies, "Your inputs and outputs are in ordinary host memory");
  command.add_flag("--pinned", explain.pinned, "They are in pinned host memory");
  command.add_option("--gap", explain.gap_seconds, "Your runs come this many seconds apart")->check(number_from(0, 60));
  CLI::Option* on = command.add_option("--on", explain.cards, "Run nothing, and estimate for cards such as a30,a40");
  on->type_name("CARDS")->allow_extra_args(false);
  const std::vector<CLI::Option*> measuring = command.get_options();
  command.add_flag("--steps", explain.all_steps, "List every step, not only the longest");
  command.add_flag("--json", explain.json, "Print the report as JSON");
  command.add_option("--html", explain.html, "Also write the report as one page")->type_name("FILE");
  command.add_option("--trace", explain.trace, "Also write a trace for Perfetto")->type_name("FILE");
  for (const char* flag : {"--device", "--threads", "--cpu-isa", "--gpu-tier", "--seconds", "--copies", "--pinned",
                           "--gap", "--steps", "--html", "--trace"})
    on->excludes(flag);
  command.callback([&given, measuring] {
    for (const CLI::Option* option : measuring) given.explain.measures |= option->nonpositional() && !option->empty();
    explain_command(given.model, given.inputs, given.explain);
  });

  CLI::App& compare = *app.add_subcommand("compare", "Split the difference between two reports into causes");
  compare.add_option("a", given.compare.first, "From explain --json")->required()->type_name("FILE");
  compare.add_option("b", given.compare.second, "Another")->required()->type_name("FILE");
  compare.add_flag("--json", given.compare.json, "Print the comparison as JSON");
  compare.callback([&] { compare_command(given.compare); });
}

void define_doctor(CLI::App& app, Arguments& given) {
  DoctorArguments& arguments = given.doctor;
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Check the GPU and the machine, or watch a program: doctor -- COMMAND");
  doctor.usage("keelrt doctor [OPTIONS] [-- COMMAND [ARGUMENT...]]");
  doctor
      .add_option("--data", arguments.data, "A file or folder whose mount to check; repeatable (default: this folder)")
      ->type_name("PATH")
      ->allow_extra_args(false);
  doctor.add_flag("--json", arguments.json, "Give the report as JSON");
  doctor.add_option("-o,--output", arguments.output, "Save the report in this file")->type_name("FILE");
  doctor.callback([&] { given.status = doctor_command(arguments); });
}

void define_inspect(CLI::App& app, InspectArguments& arguments) {
  CLI::App& inspect =
      *app.add_subcommand("inspect", "Describe a model, or the GPU code in a library, program or wheel");
  inspect.add_option("file", arguments.path, "A model, engine file, library, program, archive, fatbin or wheel")
      ->required()
      ->type_name("FILE");
  inspect
      .add_option("--on", arguments.gpus,
                  "Cards to judge GPU code by, such as a30,rtx3090,sm_120 (default: this machine's)")
      ->type_name("GPUS");
  inspect.add_flag("--json", arguments.json, "Print the report as JSON");
  inspect.callback([&] { inspect_command(arguments); });
}

void define(CLI::App& app, Arguments& given) {
  app.set_version_flag("--version", formatted("keelrt {}\n{}", version(), trimmed(build_info())),
                       "Print the version and the kernels that this build holds");
  app.require_subcommand(0, 1);

  CLI::App& run =
      add_command(app, "run", "Run a model once, on tensors or a photo, or on a folder of images", given.model);
  add_input_flags(run, given.inputs);
  run.add_option("-o,--output", given.output, "Save the outputs: in .npz, or with --images in .csv, .jsonl or .npy")
      ->type_name("FILE");
  ImageArguments& images = given.inputs.images;
  run.add_option("--output-name", images.output_names, "Keep only this output; repeatable")
      ->type_name("NAME")
      ->allow_extra_args(false);
  run.add_option("--top", images.top, "Give only the K largest values, as classes and scores")
      ->type_name("K")
      ->check(number_from(1, 1 << 30));
  run.add_flag("--softmax", images.softmax, "Turn a classifier's scores into probabilities");
  add_image_flags(run, given.inputs);
  add_job_flags(run, images);
  run.callback([&] {
    if (!given.inputs.images.folder) return run_command(given.model, given.inputs, given.output);
    given.departs = !images_command(given.model, given.inputs.images, given.output);
  });

  CLI::App& bench = add_command(app, "bench", "Time a model's load, first run and steady state", given.model);
  add_input_flags(bench, given.inputs);
  add_bench_flags(bench, given.bench);
  bench.callback([&] { bench_command(given.model, given.inputs, given.bench); });

  define_explain(app, given);

  CLI::App& build = add_command(app, "build", "Tune a model and save it as an engine file", given.model);
  add_build_flags(build, given.build);
  build.callback([&] { build_command(given.model, given.build); });

  // Only for the help: its flags are not CLI11's to parse.
  app.add_subcommand("trtexec", "Build and time an engine, with the flags and the output of TensorRT's trtexec");
  for (const Companion& companion : kCompanions) app.add_subcommand(companion.command, companion.help);

  CLI::App& verify =
      add_command(app, "verify", "Compare a device and precision with the reference evaluator", given.model);
  add_input_flags(verify, given.inputs);
  add_image_flags(verify, given.inputs);
  verify
      .add_option("--tolerance", given.tolerance,
                  "The relative error that an output may have (default: the precision's)")
      ->check(number_from(0, 1));
  verify.callback([&] { given.departs = !verify_command(given.model, given.inputs, given.tolerance); });

  CLI::App& dump = add_command(app, "dump", "Print a model after a stage of the compiler", given.model);
  add_choice(dump, "--after", given.stage, formatted("One of {}", joined(stages(), ", ")))->capture_default_str();
  add_shapes_flag(dump, given.inputs);
  dump.callback([&] { dump_command(given.model, given.inputs, given.stage); });

  define_doctor(app, given);
  define_inspect(app, given.inspect);
}

int execute(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "trtexec")
    return trtexec::command(std::vector<std::string>(argv + 2, argv + argc));
  for (const Companion& companion : kCompanions) {
    if (argc > 1 && std::string_view(argv[1]) == companion.command)
      companion.start(std::vector<std::string>(argv + 2, argv + argc));
  }
  CLI::App app("Runs ONNX models on NVIDIA GPUs and on CPUs.", "keelrt");
  app.allow_windows_style_options(false);  // or /models/a.onnx would be a flag there
  Arguments given;
  define(app, given);
  // CLI11 would read brackets and the like in the command that `doctor` watches.
  if (char** mark = std::find(argv, argv + argc, std::string_view("--"));
      argc > 1 && argv[1] == std::string_view("doctor") && mark != argv + argc) {
    given.doctor.command.assign(mark + 1, argv + argc);
    argc = static_cast<int>(mark - argv);
    if (given.doctor.command.empty()) {
      tell("A command to watch must follow --");
      return kMisuse;
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisuse;
  }
  if (app.get_subcommands().empty()) {
    tell("{}", app.help());
    return kMisuse;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) reject("cannot write to standard output");
  return given.departs ? kDeparture : given.status;
}

}  // namespace
}  // namespace keelrt::tools::cli

int main(int argc, char** argv) {
  try {
    keel::os::start_program(argc, argv);
    return keelrt::tools::cli::execute(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("keelrt: error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "keelrt: error: %s\n", error.what());
  }
  return keelrt::tools::cli::kFailure;
}
