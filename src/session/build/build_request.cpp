#include "session/build/build_request.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "session/arguments.h"
#include "session/options.h"
#include "shape/shape.h"

namespace keel::session {
namespace {

using tuning::ShapeRange;

ShapeRange read_range(const KeelrtShapeRange& raw) {
  const char* name = &given(raw.input, "shapes[].input");
  if (raw.rank < 0 || raw.rank > KEELRT_MAX_RANK)
    fail(ErrorCode::InvalidArgument, "the shapes of \"{}\" have rank {}, but it must be from 0 to {}", name, raw.rank,
         KEELRT_MAX_RANK);
  const auto sizes = [&](const int64_t* first) { return tuning::Sizes(first, first + raw.rank); };
  ShapeRange range{name, raw.profile, sizes(raw.min), sizes(raw.opt), sizes(raw.max)};
  for (int axis = 0; axis < raw.rank; ++axis) {
    if (std::ranges::is_sorted(std::array<int64_t, 5>{0, raw.min[axis], raw.opt[axis], raw.max[axis], kDimLimit}))
      continue;
    fail(ErrorCode::InvalidArgument,
         "the shapes of \"{}\" must satisfy 0 <= min <= opt <= max on every axis, but they are {}, {} and {}", name,
         shape_text(range.min), shape_text(range.opt), shape_text(range.max));
  }
  return range;
}

int count_profiles(const std::vector<ShapeRange>& ranges) {
  std::set<int> numbers;
  for (const ShapeRange& range : ranges) numbers.insert(range.profile);
  if (!numbers.empty() && (*numbers.begin() != 0 || *numbers.rbegin() != std::ssize(numbers) - 1))
    fail(ErrorCode::InvalidArgument, "profiles are numbered from 0 without gaps, but these are {}",
         joined(numbers, ", "));
  return static_cast<int>(numbers.size());
}

const ShapeRange* range_for(const std::vector<ShapeRange>& ranges, int profile, std::string_view name,
                            bool by_pattern) {
  const auto found = std::ranges::find_if(ranges, [&](const ShapeRange& range) {
    return range.profile == profile && (by_pattern ? matches_pattern(name, range.input) : name == range.input);
  });
  return found != ranges.end() ? &*found : nullptr;
}

void check_declared(const ShapeRange& range, const Declarations& inputs, size_t index) {
  const KeelrtTensorInfo& input = inputs.all()[index];
  if (input.rank < 0) return;
  const auto fits = [](int64_t declared, int64_t size) { return declared < 0 || declared == size; };
  for (const tuning::Sizes* shape : {&range.min, &range.opt, &range.max}) {
    if (std::ranges::equal(std::span(input.shape, input.rank), *shape, fits)) continue;
    fail(ErrorCode::InvalidArgument, "a profile gives the input \"{}\" the shape {}; the model declares {}", input.name,
         shape_text(*shape), inputs.shape_text(index));
  }
}

// The range and the axis in it that another input has for an axis of this name.
std::pair<const ShapeRange*, int> namesake(const std::vector<ShapeRange>& ranges, int profile,
                                           const Declarations& inputs, std::string_view name) {
  for (const KeelrtTensorInfo& other : inputs.all()) {
    const ShapeRange* range = name.empty() ? nullptr : range_for(ranges, profile, other.name, false);
    for (int axis = 0; range != nullptr && axis < other.rank; ++axis) {
      if (other.dim_names[axis] == name) return {range, axis};
    }
  }
  return {nullptr, 0};
}

}  // namespace

BuildRequest::BuildRequest(const KeelrtBuildOptions* options) : raw(in_this_version(options)) {
  if (raw.has_level != 0 && (raw.level < 0 || raw.level > tuning::kHighestLevel))
    fail(ErrorCode::InvalidArgument, "the level is {}, but must be from 0 to {}", raw.level, tuning::kHighestLevel);
  if (raw.has_workspace_limit != 0 && raw.workspace_limit < 0)
    fail(ErrorCode::InvalidArgument, "the workspace limit is {}, but cannot be negative", raw.workspace_limit);
  for (const KeelrtShapeRange& each : given(raw.shapes, raw.shape_count, "shapes")) {
    ShapeRange range = read_range(each);
    if (range_for(shapes, range.profile, range.input, false) != nullptr)
      fail(ErrorCode::InvalidArgument, "profile {} gives the shapes of \"{}\" twice", range.profile, range.input);
    shapes.push_back(std::move(range));
  }
  count_profiles(shapes);
  for (const KeelrtNodePrecision& each : given(raw.node_precisions, raw.node_precision_count, "node_precisions")) {
    node_precisions.push_back({&given(each.nodes, "node_precisions[].nodes"),
                               parse_precision(lower_case(&given(each.precision, "node_precisions[].precision")))});
  }
  if (raw.timing_cache != nullptr) timing_cache = raw.timing_cache;
  if (raw.engine_cache != nullptr) engine_cache = raw.engine_cache;
}

void BuildRequest::amend(archive::Recipe& recipe, bool is_from_engine_file) const {
  if (!shapes.empty()) recipe.shapes = shapes;
  if (!node_precisions.empty()) recipe.node_precisions = node_precisions;
  if (!is_from_engine_file) recipe.level = tuning::kDefaultLevel;
  if (raw.has_level != 0) recipe.level = raw.level;
  if (raw.has_workspace_limit != 0) recipe.workspace_limit = raw.workspace_limit;
}

bool BuildRequest::report(double fraction, const std::string& activity) const {
  return raw.on_progress == nullptr || raw.on_progress(raw.user_data, fraction, activity.c_str()) == 0;
}

std::vector<ShapeRange> fit_ranges(const std::vector<ShapeRange>& ranges, const Declarations& inputs) {
  std::vector<std::string> names;
  for (const KeelrtTensorInfo& input : inputs.all()) names.emplace_back(input.name);
  for (const ShapeRange& range : ranges) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches_pattern(name, range.input); }))
      continue;
    fail(ErrorCode::InvalidArgument, "a profile names \"{}\", but the model has no such input; it has {}", range.input,
         names.empty() ? "none" : formatted("\"{}\"", joined(names, "\", \"")));
  }
  std::vector<ShapeRange> fitted;
  for (int profile = 0, count = count_profiles(ranges); profile < count; ++profile) {
    for (size_t index = 0; index < names.size(); ++index) {
      const ShapeRange* range = range_for(ranges, profile, names[index], false);
      if (range == nullptr) range = range_for(ranges, profile, names[index], true);
      if (range == nullptr) continue;
      check_declared(*range, inputs, index);
      fitted.emplace_back(*range).input = names[index];
    }
  }
  return fitted;
}

Profiles complete_profiles(const std::vector<ShapeRange>& ranges, const Declarations& inputs) {
  Profiles profiles;
  for (int number = 0, count = std::max(count_profiles(ranges), 1); number < count; ++number) {
    std::vector<ShapeRange>& profile = profiles.all.emplace_back();
    for (const KeelrtTensorInfo& input : inputs.all()) {
      if (const ShapeRange* range = range_for(ranges, number, input.name, false)) {
        profile.push_back(*range);
        continue;
      }
      if (input.rank < 0 || input.rank > KEELRT_MAX_RANK) return {{}, {input.name}};
      ShapeRange& range = profile.emplace_back(input.name, number);
      for (int axis = 0; axis < input.rank; ++axis) {
        const int64_t declared = input.shape[axis];
        const auto [other, place] = namesake(ranges, number, inputs, declared < 0 ? input.dim_names[axis] : "");
        for (const auto which : {&ShapeRange::min, &ShapeRange::opt, &ShapeRange::max})
          (range.*which).push_back(other != nullptr ? (other->*which)[place] : declared < 0 ? 1 : declared);
        if (declared < 0 && other == nullptr && std::ranges::count(profiles.guessed, input.name) == 0)
          profiles.guessed.emplace_back(input.name);
      }
    }
  }
  return profiles;
}

}  // namespace keel::session
