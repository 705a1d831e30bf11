#include "tools/cli/build.h"

#include <filesystem>
#include <map>

#include "base/file_magic.h"
#include "os/path.h"
#include "os/terminal.h"
#include "tools/cli/build_support.h"
#include "tools/common/files.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {
namespace {

namespace fs = std::filesystem;

// The nth time that a flag names an input is for the nth profile.
std::vector<Profile> profiles_of(const BuildArguments& arguments) {
  std::vector<ShapeLists> lists;
  const auto deal = [&](const char* flag, const std::vector<std::string>& texts,
                        std::vector<ShapeRule> ShapeLists::* list) {
    std::map<std::string, size_t> mentions;
    for (const ShapeRule& rule : concerning(flag, [&] { return parse_shape_list(joined(texts, ",")); })) {
      const size_t profile = mentions[rule.pattern]++;
      lists.resize(std::max(lists.size(), profile + 1));
      (lists[profile].*list).push_back(rule);
    }
  };
  deal("--min-shapes", arguments.min_shapes, &ShapeLists::min);
  deal("--opt-shapes", arguments.opt_shapes, &ShapeLists::opt);
  deal("--max-shapes", arguments.max_shapes, &ShapeLists::max);
  deal("--shapes", arguments.shapes, &ShapeLists::opt);
  std::vector<Profile> profiles;
  std::ranges::transform(lists, std::back_inserter(profiles), profile_of);
  return profiles;
}

}  // namespace

void build_command(const ModelArguments& model, const BuildArguments& arguments) {
  const fs::path output =
      arguments.output.empty() ? fs::path(model.path).replace_extension(".plan") : fs::path(arguments.output);
  check_engine_path(output, arguments.timing_cache);
  // Triton and TensorRT's own tools use the same default name.
  const auto check_default_output = [&] {
    if (arguments.output.empty()) check_is_ours(output, {keel::kEngineFileMagic}, "Name the engine file with --output");
  };
  check_default_output();
  BuildOptions wanted{
      .profiles = profiles_of(arguments),
      .node_precisions =
          concerning("--node-precision", [&] { return parse_node_precisions(joined(arguments.node_precisions, ",")); }),
      .level = arguments.level,
      .timing_cache = arguments.timing_cache};
  if (!arguments.workspace.empty())
    wanted.workspace_limit = concerning("--workspace", [&] { return parse_memory_size(arguments.workspace); });

  ProgressBar bar;
  Options options = model.options;
  options.on_notice = [&](std::string_view message) {
    bar.clear();
    tell("keelrt: {}", message);
  };
  if (arguments.progress.value_or(keel::os::errors_go_to_terminal())) wanted.on_progress = bar.callback();
  const Stopwatch building;
  const Engine engine = build(model.path, options, wanted);
  bar.clear();
  tell_device(engine, model.options);
  tell("{}", tuning_summary(build_info(engine)));
  check_default_output();
  save(engine, output);
  print_line("Built {} ({:.1f} MiB) in {:.2f} s", output.string(),
             static_cast<double>(fs::file_size(keel::os::system_path(output))) / (1 << 20),
             building.milliseconds() / 1e3);
}

}  // namespace keelrt::tools::cli
