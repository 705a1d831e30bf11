#include "python/building.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "keelrt/build.hpp"

namespace keelrt::python {
namespace {

template <class T>
T option(nb::handle value, const char* what) {
  T result{};
  if (!nb::try_cast(value, result)) refuse(printed(nb::repr(value)) + " is not " + what);
  return result;
}

std::filesystem::path path_of(nb::handle value) {
  return value.is_none() ? "" : nb::bytes(slow_path("encoded_path")(value)).c_str();
}

Profile profile_of(nb::handle ranges) {
  Profile profile;
  for (const nb::handle item : ranges.attr("items")()) {
    const auto shapes = option<std::vector<std::vector<int64_t>>>(item[1], "three shapes: min, opt and max");
    if (shapes.size() != 3) refuse(printed(nb::repr(item[1])) + " is not three shapes: min, opt and max");
    profile[c_string(item[0])] = {shapes[0], shapes[1], shapes[2]};
  }
  return profile;
}

nb::tuple describe_build(const Session& session) {
  nb::list all;
  for (const Profile& profile : profiles(*session.engine)) {
    nb::dict ranges;
    const auto sizes = [](const std::vector<int64_t>& shape) { return nb::tuple(nb::cast(shape)); };
    for (const auto& [input, range] : profile)
      ranges[text(input)] = nb::make_tuple(sizes(range.min), sizes(range.opt), sizes(range.max));
    all.append(ranges);
  }
  const KeelrtBuildInfo& info = build_info(*session.engine);
  return nb::make_tuple(info.format_version, info.level, all, info.records, info.timed, info.improved, info.tactics);
}

}  // namespace

void build(Session& session, std::string_view source, bool is_path, const Options& options, nb::handle tuning) {
  BuildOptions given{.level = option<std::optional<int32_t>>(tuning.attr("level"), "a level"),
                     .workspace_limit = option<std::optional<int64_t>>(tuning.attr("workspace_limit"), "a size"),
                     .timing_cache = path_of(tuning.attr("timing_cache")),
                     .engine_cache = path_of(tuning.attr("engine_cache"))};
  for (const nb::handle profile : tuning.attr("profiles")) given.profiles.push_back(profile_of(profile));
  for (const nb::handle item : tuning.attr("node_precisions").attr("items")())
    given.node_precisions.push_back({c_string(item[0], "the name of a node"), c_string(item[1], "a precision")});
  const nb::object on_progress = tuning.attr("on_progress");
  given.on_progress = [&](double fraction, std::string_view activity) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return on_progress.is_none() || !on_progress(fraction, text(activity)).is(nb::bool_(false));
  };
  session.during([&] {
    session.engine = is_path ? keelrt::build(source, options, given)
                             : build_from_memory(std::as_bytes(std::span(source)), options, given);
  });
}

void define_engine_files(nb::class_<Session>& engine) {
  engine.def("build_info", &describe_build)
      .def("save",
           [](Session& self, nb::handle path) {
             const std::filesystem::path file = path_of(path);
             self.during([&] { save(*self.engine, file); });
           })
      .def("serialize", [](Session& self) {
        const void* data = nullptr;
        size_t bytes = 0;
        KeelrtOwner* owner = nullptr;
        self.during([&] { detail::check(keelrt_engine_serialize(self.engine->raw(), &data, &bytes, &owner)); });
        const detail::Owner held(owner);
        return nb::bytes(data, bytes);
      });
}

}  // namespace keelrt::python
