// The builder in C++20: a header-only wrapper of build.h, which documents the behaviour.
#pragma once

#include <exception>
#include <map>

#include "keelrt/build.h"
#include "keelrt/keelrt.hpp"

namespace keelrt {

struct ShapeRange {
  std::vector<int64_t> min, opt, max;
};

// By the names of inputs, or patterns for them.
using Profile = std::map<std::string, ShapeRange>;

struct NodePrecision {
  std::string nodes;
  std::string precision;
};

struct BuildOptions {
  std::vector<Profile> profiles{};
  std::vector<NodePrecision> node_precisions{};
  std::optional<int32_t> level{};
  std::optional<int64_t> workspace_limit{};
  std::filesystem::path timing_cache{};
  std::filesystem::path engine_cache{};
  // Returns whether to go on timing. What it throws ends the build and is thrown again from it.
  std::function<bool(double fraction, std::string_view activity)> on_progress{};
};

namespace detail {

inline KeelrtShapeRange raw(const std::string& input, size_t profile, const ShapeRange& range) {
  const size_t rank = range.opt.size();
  if (range.min.size() != rank || range.max.size() != rank || rank > KEELRT_MAX_RANK) {
    throw Error(KEELRT_INVALID_ARGUMENT, "the min, opt and max shapes of \"" + input +
                                             "\" must have the same number of axes, at most " +
                                             std::to_string(KEELRT_MAX_RANK));
  }
  KeelrtShapeRange shapes{input.c_str(), static_cast<int32_t>(profile), static_cast<int32_t>(rank), {}, {}, {}};
  std::ranges::copy(range.min, shapes.min);
  std::ranges::copy(range.opt, shapes.opt);
  std::ranges::copy(range.max, shapes.max);
  return shapes;
}

// Calls `load(engine options, build options, engine)`.
template <class Load>
Engine build(Options options, const BuildOptions& given, const Load& load) {
  std::vector<KeelrtShapeRange> shapes;
  for (size_t profile = 0; profile < given.profiles.size(); ++profile) {
    for (const auto& [input, range] : given.profiles[profile]) shapes.push_back(raw(input, profile, range));
  }
  std::vector<KeelrtNodePrecision> precisions;
  for (const auto& [nodes, precision] : given.node_precisions) precisions.push_back({nodes.c_str(), precision.c_str()});
  const std::string timing_cache = utf8(given.timing_cache);
  const std::string engine_cache = utf8(given.engine_cache);
  struct Listener {
    const BuildOptions& given;
    std::exception_ptr thrown;
  } listener{given, nullptr};
  const auto on_progress = [](void* data, double fraction, const char* activity) -> int32_t {
    auto& self = *static_cast<Listener*>(data);
    try {
      return !self.thrown && self.given.on_progress(fraction, activity) ? 0 : 1;
    } catch (...) {
      self.thrown = std::current_exception();
      return 1;
    }
  };
  const KeelrtBuildOptions build{sizeof(KeelrtBuildOptions),
                                 shapes.data(),
                                 shapes.size(),
                                 precisions.data(),
                                 precisions.size(),
                                 given.level ? 1 : 0,
                                 given.level.value_or(0),
                                 given.workspace_limit ? 1 : 0,
                                 given.workspace_limit.value_or(0),
                                 timing_cache.c_str(),
                                 engine_cache.c_str(),
                                 given.on_progress ? +on_progress : nullptr,
                                 &listener};
  Engine engine(std::move(options),
                [&](const KeelrtEngineOptions* common, KeelrtEngine** made) { return load(common, &build, made); });
  if (listener.thrown) std::rethrow_exception(listener.thrown);
  return engine;
}

}  // namespace detail

inline Engine build(const std::filesystem::path& model, Options options = {}, const BuildOptions& build = {}) {
  return detail::build(std::move(options), build,
                       [&](auto... rest) { return keelrt_build_from_file(detail::utf8(model).c_str(), rest...); });
}

inline Engine build_from_memory(std::span<const std::byte> model, Options options = {},
                                const BuildOptions& build = {}) {
  return detail::build(std::move(options), build,
                       [&](auto... rest) { return keelrt_build_from_memory(model.data(), model.size(), rest...); });
}

inline void save(const Engine& engine, const std::filesystem::path& path) {
  detail::check(keelrt_engine_save(engine.raw(), detail::utf8(path).c_str()));
}

inline std::vector<std::byte> serialize(const Engine& engine) {
  const void* data = nullptr;
  size_t bytes = 0;
  KeelrtOwner* owner = nullptr;
  detail::check(keelrt_engine_serialize(engine.raw(), &data, &bytes, &owner));
  const detail::Owner held(owner);
  return {static_cast<const std::byte*>(data), static_cast<const std::byte*>(data) + bytes};
}

inline const KeelrtBuildInfo& build_info(const Engine& engine) { return *keelrt_engine_build_info(engine.raw()); }

inline std::vector<Profile> profiles(const Engine& engine) {
  std::vector<Profile> all;
  for (const KeelrtShapeRange& each : std::span(build_info(engine).shapes, build_info(engine).shape_count)) {
    all.resize(std::max<size_t>(all.size(), each.profile + 1));
    all[each.profile][each.input] = {
        {each.min, each.min + each.rank}, {each.opt, each.opt + each.rank}, {each.max, each.max + each.rank}};
  }
  return all;
}

}  // namespace keelrt
