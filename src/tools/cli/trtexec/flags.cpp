#include "tools/cli/trtexec/flags.h"

#include <filesystem>
#include <map>

#include "base/scan.h"
#include "os/platform.h"
#include "tools/cli/trtexec/other_flags.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli::trtexec {
namespace {

constexpr double kMostCounted = 1e12;
constexpr int64_t kMostStreams = 256;

struct Argument {
  std::string name;
  std::optional<std::string> value;
  size_t profile = 0;  // the last that --profile named before it
};

double parse_number(std::string_view text, double least, double most) {
  const std::optional<double> value = keel::parse_as<double>(text);
  if (!value || !(*value >= least && *value <= most)) reject("\"{}\" is not a number from {} to {}", text, least, most);
  return *value;
}

int64_t parse_whole(std::string_view text, int64_t least, int64_t most) {
  const std::optional<int64_t> value = parse_count(text);
  if (!value || *value < least || *value > most)
    reject("\"{}\" is not a whole number from {} to {}", text, least, most);
  return *value;
}

// The last colon, unless it is that of a drive, as in input:C:\data.bin.
size_t colon_before_path(std::string_view item) {
  const size_t last = item.rfind(':');
  const bool is_of_drive = keel::os::kIsWindows && last != std::string::npos && last >= 2 && item[last - 2] == ':' &&
                           std::filesystem::path(item.substr(last - 1)).is_absolute();
  return is_of_drive ? last - 2 : last;
}

// A name in quotes may hold colons, and so may the path after it.
std::pair<std::string, std::string> name_and_file(const std::string& item) {
  const size_t colon = item.starts_with('\'') ? item.find(':', item.find('\'', 1)) : colon_before_path(item);
  if (colon == std::string::npos) reject("\"{}\" names no input; write it as in input:data.bin", item);
  return {std::string(trimmed(item.substr(0, colon), "'")), item.substr(colon + 1)};
}

// The arguments that have not been taken yet.
class Arguments {
 public:
  explicit Arguments(std::span<const std::string> words) {
    size_t profile = 0;
    for (const std::string& word : words) {
      if (word != "-h" && !word.starts_with("--")) reject("Unknown option: {} (values are written --flag=value)", word);
      const size_t sign = word.find('=');
      Argument argument{word == "-h" ? "help" : word.substr(2, sign - 2), std::nullopt, profile};
      if (sign != std::string::npos) argument.value = word.substr(sign + 1);
      if (argument.name == "profile") {
        profile =
            concerning("--profile", [&] { return parse_whole(argument.value.value_or(""), 0, std::ssize(words)); });
      } else {
        rest_.push_back(std::move(argument));
      }
    }
  }

  [[nodiscard]] const std::vector<Argument>& rest() const { return rest_; }

  bool is_set(std::string_view name) {
    return std::erase_if(rest_, [&](const Argument& each) {
             if (each.name == name && each.value) reject("--{} is a switch and takes no value", name);
             return each.name == name;
           }) > 0;
  }

  // Calls `take(value, profile)` for each time that the flag is given.
  template <class Take>
  void each(std::string_view name, const Take& take) {
    for (const Argument& argument : rest_) {
      if (argument.name != name) continue;
      if (argument.value.value_or("").empty()) reject("--{0} needs a value, written --{0}=VALUE", name);
      concerning(formatted("--{}", name), [&] { take(*argument.value, argument.profile); });
    }
    std::erase_if(rest_, [&](const Argument& argument) { return argument.name == name; });
  }

  void text(std::string_view name, std::string& to) {
    each(name, [&](const std::string& value, size_t) { to = value; });
  }
  void items(std::string_view name, std::vector<std::string>& to) {
    each(name, [&](const std::string& value, size_t) { std::ranges::copy(list_items(value), std::back_inserter(to)); });
  }
  void number(std::string_view name, double& to, double least = 0) {
    each(name, [&](const std::string& value, size_t) { to = parse_number(value, least, kMostCounted); });
  }
  template <class Whole>
  void whole(std::string_view name, Whole& to, int64_t least, int64_t most = kMostCounted) {
    each(name, [&](const std::string& value, size_t) { to = parse_whole(value, least, most); });
  }
  std::string choice(std::string_view name, const std::vector<std::string>& choices) {
    std::string chosen = choices.front();
    each(name, [&](const std::string& value, size_t) {
      if (std::ranges::count(choices, value) == 0) reject("\"{}\" is not one of {}", value, joined(choices, ", "));
      chosen = value;
    });
    return chosen;
  }

 private:
  std::vector<Argument> rest_;
};

void read_shapes(Arguments& arguments, Flags& flags) {
  std::map<size_t, ShapeLists> lists;
  const auto add = [](std::vector<ShapeRule>& to, const std::string& text) {
    std::ranges::copy(parse_shapes(text), std::back_inserter(to));
  };
  arguments.each("minShapes", [&](const std::string& text, size_t profile) { add(lists[profile].min, text); });
  arguments.each("optShapes", [&](const std::string& text, size_t profile) { add(lists[profile].opt, text); });
  arguments.each("maxShapes", [&](const std::string& text, size_t profile) { add(lists[profile].max, text); });
  arguments.each("shapes", [&](const std::string& text, size_t) { add(flags.shapes, text); });
  arguments.whole("useProfile", flags.used_profile, 0);
  for (const auto& [number, each] : lists) {
    if (number != flags.build.profiles.size())
      reject("--profile: no shapes are given for profile {}", flags.build.profiles.size());
    const Profile& profile = flags.build.profiles.emplace_back(profile_of(each));
    if (std::min({each.min.size(), each.opt.size(), each.max.size()}) < profile.size())
      flags.notices.push_back(formatted(
          "Profile {} lacks some of --minShapes, --optShapes and --maxShapes, so the others stand in; give all three",
          number));
  }
  if (lists.empty() && !flags.shapes.empty() && flags.load_engine.empty())
    flags.build.profiles = {profile_of({.opt = flags.shapes})};
}

void read_precision(Arguments& arguments, Flags& flags) {
  if (arguments.is_set("noTF32")) flags.precision = "fp32";
  if (arguments.is_set("bf16")) flags.precision = "bf16";
  for (const char* name : {"fp16", "best"}) {
    if (arguments.is_set(name)) flags.precision = "fp16";
  }
  if (arguments.is_set("stronglyTyped") && flags.precision.ends_with("16"))
    reject("--stronglyTyped keeps the model's types, so it cannot go with --fp16, --bf16 or --best");

  const std::string constraints = arguments.choice("precisionConstraints", {"none", "prefer", "obey"});
  bool has_layers = false;
  // A node's precision is also the type of its results, so the two flags mean the same here.
  for (const char* name : {"layerOutputTypes", "layerPrecisions"}) {
    arguments.each(name, [&](const std::string& text, size_t) {
      has_layers = true;
      for (NodePrecision& entry : parse_node_precisions(text)) {
        entry.precision = entry.precision.substr(0, entry.precision.find('+'));
        if (constraints == "none") continue;
        if (!entry.precision.starts_with("int")) {
          flags.build.node_precisions.push_back(entry);
          continue;
        }
        const std::string fault =
            formatted("\"{}\" cannot be made {}: integer types follow the model", entry.nodes, entry.precision);
        if (constraints == "obey") reject("{}", fault);
        flags.notices.push_back(notice_text(fault, "quantise the ONNX model instead"));
      }
    });
  }
  if (has_layers && constraints == "none")
    flags.notices.emplace_back(
        "--layerPrecisions and --layerOutputTypes count only with --precisionConstraints=prefer or obey; add that");
  const std::string sparsity = arguments.choice("sparsity", {"disable", "enable", "force"});
  if (sparsity == "force")
    reject("--sparsity=force is refused: it would change the weights, and KeelRT has no sparse kernels");
  if (sparsity == "enable") flags.notices.emplace_back("--sparsity is ignored: KeelRT has no sparse kernels; drop it");
}

void read_building(Arguments& arguments, Flags& flags) {
  arguments.whole("builderOptimizationLevel", flags.build.level, 0, 5);
  arguments.each("timingCacheFile", [&](const std::string& path, size_t) { flags.build.timing_cache = path; });
  flags.error_on_cache_miss = arguments.is_set("errorOnTimingCacheMiss");
  arguments.each("workspace",
                 [&](const std::string& size, size_t) { flags.build.workspace_limit = parse_memory_size(size); });
  arguments.each("memPoolSize", [&](const std::string& text, size_t) {
    for (const std::string& item : list_items(text)) {
      std::string_view size = item;
      const std::string_view pool = take_until(size, ":");
      if (pool != "workspace" && pool != "tacticSharedMem" && pool != "dlaSRAM" && pool != "dlaLocalDRAM" &&
          pool != "dlaGlobalDRAM")
        reject("there is no memory pool \"{}\"; write it as in workspace:512M", pool);
      const int64_t bytes = parse_memory_size(size);
      if (pool == "workspace") {
        flags.build.workspace_limit = bytes;
      } else {
        flags.notices.push_back(
            formatted("--memPoolSize={} is ignored: KeelRT limits only the workspace; drop it", pool));
      }
    }
  });
  arguments.items("inputIOFormats", flags.input_formats);
  arguments.items("outputIOFormats", flags.output_formats);
}

void read_running(Arguments& arguments, Flags& flags) {
  for (const char* name : {"skipInference", "buildOnly"}) flags.skip_inference |= arguments.is_set(name);
  arguments.each("loadInputs", [&](const std::string& text, size_t) {
    for (const std::string& item : list_items(text)) flags.input_files.push_back(name_and_file(item));
  });
  Timing& timing = flags.timing;
  arguments.number("warmUp", timing.warm_up_ms);
  arguments.number("duration", timing.seconds, -1);
  arguments.whole("iterations", timing.iterations, 0);
  arguments.number("sleepTime", timing.sleep_ms);
  arguments.number("idleTime", timing.idle_ms);
  for (const char* name : {"streams", "infStreams"}) arguments.whole(name, timing.streams, 1, kMostStreams);
  timing.transfers = !arguments.is_set("noDataTransfers");
  timing.overlaps = !arguments.is_set("exposeDMA");
}

void read_reports(Arguments& arguments, Reports& reports) {
  arguments.whole("avgRuns", reports.average_runs, 1);
  arguments.each("percentile", [&](const std::string& text, size_t) {
    reports.percentiles.clear();
    for (const std::string& item : list_items(text)) reports.percentiles.push_back(parse_number(item, 0, 100));
  });
  reports.dump_output = arguments.is_set("dumpOutput");
  reports.dump_profile = arguments.is_set("dumpProfile");
  reports.dump_layers = arguments.is_set("dumpLayerInfo");
  reports.dump_raw = arguments.is_set("dumpRawBindingsToFile");
  reports.dump_shape_profiles = arguments.is_set("dumpOptimizationProfile");
  arguments.text("exportTimes", reports.times_file);
  arguments.text("exportProfile", reports.profile_file);
  arguments.text("exportOutput", reports.output_file);
  arguments.text("exportLayerInfo", reports.layers_file);
}

}  // namespace

Flags parse_flags(std::span<const std::string> words) {
  Arguments arguments(words);
  Flags flags;
  flags.help = arguments.is_set("help") || words.empty();
  if (flags.help) return flags;
  flags.only_version = arguments.is_set("getPlanVersionOnly");
  arguments.text("onnx", flags.onnx);
  arguments.text("loadEngine", flags.load_engine);
  arguments.text("saveEngine", flags.save_engine);
  arguments.each("device",
                 [&](const std::string& name, size_t) { flags.device = parse_count(name) ? "cuda:" + name : name; });
  if (arguments.is_set("cpuOnly")) flags.device = "cpu";
  read_shapes(arguments, flags);
  read_precision(arguments, flags);
  read_building(arguments, flags);
  read_running(arguments, flags);
  read_reports(arguments, flags.reports);
  for (const auto& [name, value, profile] : arguments.rest()) {
    const std::optional<OtherFlag> other = other_flag(name);
    if (!other) reject("Unknown option: --{}{}", name, value ? " " + *value : "");
    if (other->is_refused) reject("--{} is refused: {}", name, other->reason);
    if (!other->reason.empty())
      flags.notices.push_back(notice_text(formatted("--{} is ignored: {}", name, other->reason), "drop it"));
  }
  if (flags.onnx.empty() && flags.load_engine.empty()) reject("Model missing: give --onnx=FILE or --loadEngine=FILE");
  if (flags.only_version && flags.load_engine.empty()) reject("--getPlanVersionOnly needs --loadEngine");
  return flags;
}

}  // namespace keelrt::tools::cli::trtexec
