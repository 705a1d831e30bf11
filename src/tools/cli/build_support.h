// What `keelrt build` and `keelrt trtexec` share: profiles from lists of shapes, sizes of memory, and the progress bar.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "keelrt/build.hpp"
#include "tools/cli/shapes.h"

namespace keelrt::tools::cli {

struct ShapeLists {
  std::vector<ShapeRule> min, opt, max;
};

// A shape that is missing is taken from its neighbour: opt from max, and else from min; min and max from opt.
Profile profile_of(const ShapeLists& lists);

// "512", "1.5G", "64MiB" or "0B": the units are powers of 1024, and a plain number is MiB.
int64_t parse_memory_size(std::string_view text);

// "NODES:PRECISION,..."; a name may hold colons.
std::vector<NodePrecision> parse_node_precisions(std::string_view text);

// Fails for the common reasons that saving there would, so that no long build is wasted.
void check_engine_path(const std::filesystem::path& path, const std::filesystem::path& timing_cache);

std::string tuning_summary(const KeelrtBuildInfo& info);

// Redraws one line of standard error.
class ProgressBar {
 public:
  ProgressBar() = default;
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void draw(double fraction, std::string_view activity);
  // For BuildOptions.
  auto callback() {
    return [this](double fraction, std::string_view activity) {
      draw(fraction, activity);
      return true;
    };
  }
  // Before anything else is printed.
  void clear();

 private:
  std::string line_;
};

}  // namespace keelrt::tools::cli
