// The options of a build, checked, and its profiles fitted to a model's inputs.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "archive/engine_file.h"
#include "keelrt/build.h"
#include "session/io/signature.h"

namespace keel::session {

struct BuildRequest {
  // `given` may be null.
  explicit BuildRequest(const KeelrtBuildOptions* given);

  // Puts in the recipe what was asked for; the rest stays as an engine file had it.
  void amend(archive::Recipe& recipe, bool is_from_engine_file) const;
  // Returns whether to go on.
  [[nodiscard]] bool report(double fraction, const std::string& activity) const;

  KeelrtBuildOptions raw;
  std::vector<tuning::ShapeRange> shapes;
  std::vector<NodePrecision> node_precisions;
  std::filesystem::path timing_cache;
  std::filesystem::path engine_cache;
};

// The same ranges by the inputs' exact names. Fails if one fits no input, or departs from what the model declares.
std::vector<tuning::ShapeRange> fit_ranges(const std::vector<tuning::ShapeRange>& ranges, const Declarations& inputs);

struct Profiles {
  std::vector<std::vector<tuning::ShapeRange>>
      all;                           // at least one, with a range for each input; none if a rank is unknown
  std::vector<std::string> guessed;  // the inputs with an axis that was taken as 1
};

// Of fitted ranges.
Profiles complete_profiles(const std::vector<tuning::ShapeRange>& ranges, const Declarations& inputs);

}  // namespace keel::session
