#include "tools/cli/build_support.h"

#include "base/memory_options.h"
#include "os/file.h"
#include "os/path.h"
#include "tools/common/text.h"

namespace keelrt::tools::cli {

Profile profile_of(const ShapeLists& lists) {
  Profile profile;
  for (const std::vector<ShapeRule>* rules : {&lists.min, &lists.opt, &lists.max}) {
    for (const auto& [name, shape] : *rules) {
      const Shape* min = shape_for(lists.min, name);
      const Shape* opt = shape_for(lists.opt, name);
      const Shape* max = shape_for(lists.max, name);
      if (opt == nullptr) opt = max != nullptr ? max : min;
      profile[name] = {*(min != nullptr ? min : opt), *opt, *(max != nullptr ? max : opt)};
    }
  }
  return profile;
}

int64_t parse_memory_size(std::string_view text) {
  const std::optional<int64_t> bytes = keel::memory_size(trimmed(text));
  if (!bytes) reject("\"{}\" is not a size; write it as in 512M or 1.5G", text);
  return *bytes;
}

std::vector<NodePrecision> parse_node_precisions(std::string_view text) {
  std::vector<NodePrecision> entries;
  for (const std::string& item : list_items(text)) {
    const size_t colon = item.rfind(':');
    if (colon == std::string::npos) reject("\"{}\" names no precision; write it as in /head/Conv:fp32", item);
    entries.push_back(
        {std::string(trimmed(item.substr(0, colon), " \t'\"")), lower_case(trimmed(item.substr(colon + 1)))});
  }
  return entries;
}

void check_engine_path(const std::filesystem::path& path, const std::filesystem::path& timing_cache) {
  concerning(path.string(), [&] {
    keel::os::check_replaceable(path);
    if (lower_case(path.extension().string()) == ".onnx") reject("an engine file cannot end in .onnx; use .plan");
    if (!timing_cache.empty() && keel::os::is_same_place(path, timing_cache))
      reject("it cannot be both the engine file and the timing cache");
  });
}

std::string tuning_summary(const KeelrtBuildInfo& info) {
  if (info.records == 0)
    return formatted(
        "Level {}: no kernel was tuned, so the file runs as fast as the ONNX model. Only GPU kernels are tuned, from "
        "level 1",
        info.level);
  return formatted("Level {}: {} kernel sizes tuned ({} timed with {} tactics, {} already known); {} beat the default",
                   info.level, info.records, info.timed, info.tactics, info.records - info.timed, info.improved);
}

void ProgressBar::draw(double fraction, std::string_view activity) {
  constexpr int kCells = 28;
  const auto filled = static_cast<size_t>(fraction * kCells);
  std::string line = formatted("[{:{}}] {:3.0f}% {:42.42}", std::string(filled, '#'), kCells, fraction * 100, activity);
  if (line != line_) std::fprintf(stderr, "\r%s", line.c_str());
  line_ = std::move(line);
}

void ProgressBar::clear() {
  if (!line_.empty()) std::fprintf(stderr, "\r%*s\r", static_cast<int>(line_.size()), "");
  line_.clear();
}

}  // namespace keelrt::tools::cli
