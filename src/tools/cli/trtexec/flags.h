// trtexec's command line, of versions 8.6 to 11.1, as KeelRT takes it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/cli/build_support.h"

namespace keelrt::tools::cli::trtexec {

struct Timing {
  double warm_up_ms = 200;
  double seconds = 3;  // negative for no end
  int64_t iterations = 10;
  double sleep_ms = 0;
  double idle_ms = 0;
  int64_t streams = 1;
  bool transfers = true;
  bool overlaps = true;
};

struct Reports {
  int64_t average_runs = 10;
  std::vector<double> percentiles{90, 95, 99};
  bool dump_output = false;
  bool dump_profile = false;
  bool dump_layers = false;
  bool dump_raw = false;
  bool dump_shape_profiles = false;
  std::string times_file, profile_file, output_file, layers_file;
};

struct Flags {
  bool help = false;
  bool only_version = false;
  std::string onnx, load_engine, save_engine;
  std::string device = "auto";
  std::string precision;  // empty for tf32 where the device has it
  BuildOptions build;
  bool error_on_cache_miss = false;
  std::vector<std::string> input_formats, output_formats;

  bool skip_inference = false;
  std::vector<ShapeRule> shapes;
  size_t used_profile = 0;
  std::vector<std::pair<std::string, std::string>> input_files;  // by the input's name or a pattern
  Timing timing;
  Reports reports;

  std::vector<std::string> notices;
};

// Fails for an unknown flag, a bad value, or a flag that could not be ignored without changing the results.
Flags parse_flags(std::span<const std::string> arguments);

}  // namespace keelrt::tools::cli::trtexec
