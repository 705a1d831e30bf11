#include "python/providers.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "base/error.h"
#include "ort_options/default_precision.h"
#include "ort_options/provider_order.h"
#include "ort_options/session_config.h"
#include "python/engine.h"

namespace keelrt::python {
namespace {

namespace ort = keel::ort_options;

// Text crosses as bytes, since a path need not be valid UTF-8.
using EncodedEntries = std::vector<std::pair<nb::bytes, nb::bytes>>;

nb::bytes encoded(const std::string& value) { return nb::bytes(value.data(), value.size()); }

using NamedEntries = std::vector<std::pair<std::string, EncodedEntries>>;

ort::Entries entries_of(const EncodedEntries& given) {
  ort::Entries entries;
  for (const auto& [key, value] : given) entries[{key.c_str(), key.size()}] = {value.c_str(), value.size()};
  return entries;
}

template <class Work>
auto with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const keel::Error& error) {
    throw Error(static_cast<KeelrtStatus>(error.code()), error.what());
  }
}

ort::ProviderChoice strict_choice(const std::string& name, const EncodedEntries& given) {
  return with_public_errors(
      [&] { return ort::read_provider(ort::provider_named(name), entries_of(given), ort::Strictness::Refuse); });
}

void save_optimized_model(const nb::bytes& source, bool is_path, nb::handle settings,
                          const EncodedEntries& session_config, const nb::bytes& path) {
  const std::string_view model(source.c_str(), source.size());
  const ort::Entries config = entries_of(session_config);
  const std::string file = path.c_str();
  Session session;
  with_options(settings, session, [&](const Options& options) {
    session.during([&] {
      with_public_errors([&] { ort::save_optimized_model(model, is_path, options.overrides, config, file); });
    });
  });
}

nb::object tuning_of(const ort::ProviderChoice& choice) {
  if (choice.provider != ort::Provider::TensorRt) return nb::none();
  nb::list ranges;
  for (const ort::ProfileShapes& each : choice.shapes)
    ranges.append(nb::make_tuple(encoded(each.input), each.profile, each.min, each.opt, each.max));
  return nb::make_tuple(ranges, choice.level, choice.workspace_limit, encoded(choice.timing_cache),
                        encoded(choice.engine_cache));
}

}  // namespace

void define_providers(nb::module_& module) {
  module.def("read_provider", [](const std::string& name, const EncodedEntries& given) {
    const ort::ProviderChoice choice = strict_choice(name, given);
    EncodedEntries listed;
    for (const auto& [key, value] : choice.listed) listed.emplace_back(encoded(key), encoded(value));
    return nb::make_tuple(choice.device_id, choice.precision, std::bit_cast<uintptr_t>(choice.stream),
                          tuning_of(choice), listed);
  });
  module.def("is_engine_file", [](const nb::bytes& model, bool is_path) {
    return ort::is_engine_file({model.c_str(), model.size()}, is_path);
  });
  module.def("allows_spinning",
             [](const EncodedEntries& session_config) { return ort::allows_spinning(entries_of(session_config)); });
  module.def("save_optimized_model", &save_optimized_model);
  module.def("provider_attempts", [](const NamedEntries& providers, const EncodedEntries& session_config) {
    std::vector<ort::ProviderChoice> listed;
    listed.reserve(providers.size());
    for (const auto& [name, given] : providers) listed.push_back(strict_choice(name, given));
    nb::list attempts;
    for (const auto& [choice, may_fall_back] : ort::attempts_for(std::move(listed), entries_of(session_config)))
      attempts.append(nb::make_tuple(ort::name_of(choice.provider), choice.gpu_memory_limit, may_fall_back));
    return attempts;
  });
}

}  // namespace keelrt::python
