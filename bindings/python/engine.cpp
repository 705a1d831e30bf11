// Loading a model, and what it says about itself.
#include "python/engine.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <utility>

#include "keelrt/batching.hpp"
#include "keelrt/model.h"
#include "python/building.h"
#include "python/operators.h"
#include "python/values.h"

namespace keelrt::python {
namespace {

// The options of a keelrt._loading.Settings, which must outlive this.
class Settings {
 public:
  Settings(nb::handle from, Session& session) {
    const auto field = [&](const char* name) { return std::string(c_string(from.attr(name), name)); };
    int32_t threads = 0;
    if (!nb::try_cast(from.attr("threads"), threads)) refuse("intra_op_num_threads is not a count");
    for (const nb::handle dim : from.attr("dims")) {
      const char* label = c_string(dim[0], "the name of an axis");
      dims_.push_back({nb::cast<bool>(dim[1]) ? nullptr : label, label, nb::cast<int64_t>(dim[2])});
    }
    for (const nb::handle named : from.attr("initializers"))
      initializers_.push_back(nb::cast<const DeviceTensor&>(named[1]).view.named(c_string(named[0])).raw());
    overrides_ = {dims_.data(), dims_.size(), initializers_.data(), initializers_.size()};
    options = {field("device"),   field("precision"),
               threads,           field("cpu_isa"),
               field("gpu_tier"), [&session](std::string_view message) { session.keep_notice(message); },
               &overrides_};
    if (!nb::try_cast(from.attr("gpu_memory_limit"), options.gpu_memory_limit))
      refuse("gpu_memory_limit is not a count of bytes");
    options.operators = operators_of(from);
    options.no_spinning = !nb::cast<bool>(from.attr("spins"));
    session.callers_stream = reinterpret_cast<void*>(nb::cast<uintptr_t>(from.attr("stream")));
    session.log_severity = nb::cast<int>(from.attr("log_severity"));
  }
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  Options options;

 private:
  std::vector<KeelrtDimOverride> dims_;
  std::vector<KeelrtTensor> initializers_;
  KeelrtOverrides overrides_{};
};

std::unique_ptr<Session> load(const nb::bytes& source, bool is_path, nb::handle from) {
  auto session = std::make_unique<Session>();
  const Settings settings(from, *session);
  const std::string_view bytes(source.c_str(), source.size());
  if (const nb::object tuning = from.attr("build"); !tuning.is_none()) {
    build(*session, bytes, is_path, settings.options, tuning);
  } else {
    session->during([&] {
      session->engine = is_path ? Engine(bytes, settings.options)
                                : Engine::from_memory(std::as_bytes(std::span(bytes)), settings.options);
    });
  }
  session->takes_only_numbers = std::ranges::all_of(
      session->engine->inputs(), [](const TensorInfo& input) { return is_plain(static_cast<int32_t>(input.dtype)); });
  const std::string device = session->engine->info().device;
  if (const size_t colon = device.find(':'); colon != std::string::npos)
    session->ordinal = std::stoi(device.substr(colon + 1));
  return session;
}

nb::object dump_text(const nb::bytes& path, const std::string& stage, nb::handle from) {
  Session session;
  const Settings settings(from, session);
  const std::filesystem::path model = path.c_str();
  std::string dumped;
  session.during([&] { dumped = dump(model, stage, settings.options); });
  return text(dumped);
}

template <class T>
using Getter = const T* (*)(const KeelrtEngine*, size_t);

// A type is the number of a tensor's element type, or else a text.
nb::list declarations(const Session& session, Getter<KeelrtTensorInfo> declaration, Getter<KeelrtValueType> type_of) {
  nb::list all;
  while (const KeelrtTensorInfo* tensor = declaration(session.engine->raw(), all.size())) {
    nb::list shape;
    for (int32_t axis = 0; axis < tensor->rank; ++axis) {
      const char* name = tensor->dim_names[axis];
      shape.append(tensor->shape[axis] >= 0 ? nb::cast(tensor->shape[axis]) : *name == '\0' ? nb::none() : text(name));
    }
    const nb::object type = is_plain(tensor->dtype) || type_of == nullptr
                                ? nb::cast(tensor->dtype)
                                : text(type_of(session.engine->raw(), all.size())->text);
    all.append(nb::make_tuple(text(tensor->name), type, shape));
  }
  return all;
}

nb::tuple metadata(const Session& session) {
  const KeelrtMetadata& model = *keelrt_engine_metadata(session.engine->raw());
  nb::dict properties;
  for (const auto& [key, value] : std::span(model.properties, model.property_count))
    properties[text(key)] = text(value);
  return nb::make_tuple(text(model.producer_name), text(model.graph_name), text(model.graph_description),
                        text(model.domain), text(model.description), model.version, properties);
}

// `shapes` holds pairs of a name and its sizes. Both tuples keep their texts alive while the GIL is released.
nb::tuple batching_facts(Session& session, const nb::tuple& shapes, const nb::tuple& output_names) {
  std::vector<TensorView> inputs;
  for (const nb::handle named : shapes) {
    std::vector<int64_t> shape;
    for (const nb::handle size : named[1]) shape.push_back(nb::cast<int64_t>(size));
    inputs.emplace_back(c_string(named[0]), DType{}, shape, nullptr, 0);
  }
  std::vector<const char*> outputs;
  for (const nb::handle name : output_names) outputs.push_back(c_string(name));
  KeelrtBatching facts{};
  session.during([&] { facts = batching(*session.engine, inputs, outputs); });
  return nb::make_tuple(facts.rows_are_independent != 0, facts.outputs_have_batch_axis != 0,
                        text(facts.why_not_independent), text(facts.why_no_batch_axis));
}

}  // namespace

void with_options(nb::handle settings, Session& session, const std::function<void(Options&)>& use) {
  Settings given(settings, session);
  use(given.options);
}

void Session::keep_notice(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  notices_.emplace_back(message);
  has_notices_ = true;
}

void Session::pass_on_notices() {
  const std::vector<std::string> waiting = [&] {
    const std::scoped_lock lock(mutex_);
    has_notices_ = false;
    return std::exchange(notices_, {});
  }();
  for (const std::string& message : waiting)
    nb::module_::import_("keelrt._errors").attr("log_notice")(text(message), log_severity);
}

nb::class_<Session> define_engine(nb::module_& module) {
  nb::class_<Session> engine(module, "Engine");
  engine.def_ro("ordinal", &Session::ordinal)
      .def_ro("calls", &Session::calls)
      .def("info",
           [](const Session& self) {
             const KeelrtEngineInfo& info = self.engine->info();
             return nb::make_tuple(info.device, text(info.device_name), text(info.reason), info.kernels,
                                   info.precision);
           })
      .def("inputs",
           [](const Session& self) { return declarations(self, keelrt_engine_input, keelrt_engine_input_type); })
      .def("outputs",
           [](const Session& self) {
             return declarations(self, keelrt_engine_inferred_output, keelrt_engine_output_type);
           })
      .def("overridable_initializers",
           [](const Session& self) { return declarations(self, keelrt_engine_overridable_initializer, nullptr); })
      .def("metadata", &metadata)
      .def("release_memory", [](Session& self) { self.during([&] { self.engine->release_memory(); }); })
      .def("batching", &batching_facts)
      .def("measure_ceilings", [](Session& self) {
        Ceilings ceilings;
        self.during([&] { ceilings = self.engine->measure_ceilings(); });
        return nb::make_tuple(ceilings.flops_per_second, ceilings.bytes_per_second);
      });
  module.def("load", &load);
  module.def("dump", &dump_text);
  return engine;
}

}  // namespace keelrt::python
