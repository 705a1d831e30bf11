// keelrt._native: the engine, with NumPy in and out. _native.pyi declares its types, and _session.py is its only user.
// The GIL is released while the library works; the Python objects whose memory it uses are held meanwhile.
#include <nanobind/nanobind.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <mutex>

#include "python/arrays.h"

namespace keelrt::python {
namespace {

// Names come from the model's file, so they need not be valid UTF-8.
nb::object text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

nb::object error_module() { return nb::module_::import_("keelrt._errors"); }

[[noreturn]] void refuse(const std::string& message) { throw Error(KEELRT_INVALID_ARGUMENT, message); }

// Lives as long as `value`.
const char* c_string(nb::handle value, const char* what = "the name of an input or output") {
  if (!nb::isinstance<nb::str>(value)) throw nb::type_error((std::string(what) + " must be a str").c_str());
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  if (std::strlen(bytes) != static_cast<size_t>(size)) refuse(std::string(what) + " holds a null character");
  return bytes;
}

std::string printed(nb::handle value) { return nb::cast<std::string>(nb::str(value)); }

nb::tuple shape_tuple(const TensorView& tensor) {
  return nb::tuple(nb::cast(std::vector(tensor.shape().begin(), tensor.shape().end())));
}

std::string type_text(const TensorView& tensor) {
  return to_string(tensor.dtype()) + " of shape " + printed(shape_tuple(tensor));
}

// Notices arrive without the GIL, and a warning may raise, so they wait here until the library has returned.
class Notices {
 public:
  // The options of a SessionOptions object, on the given device.
  Options options(nb::handle from, nb::handle device) {
    const auto field = [&](const char* name) { return std::string(c_string(from.attr(name), name)); };
    int32_t threads = 0;
    if (!nb::try_cast(from.attr("intra_op_num_threads"), threads)) refuse("intra_op_num_threads is not a count");
    const auto keep = [this](std::string_view message) {
      const std::scoped_lock lock(mutex_);
      waiting_.emplace_back(message);
    };
    return {c_string(device, "device"), field("precision"), threads, field("cpu_isa"), field("gpu_tier"), keep};
  }

  // Calls `work` without the GIL, then warns of what it noticed.
  template <class Work>
  auto during(const Work& work) {
    auto result = [&] {
      const nb::gil_scoped_release released;
      return work();
    }();
    for (const std::string& message : take()) error_module().attr("notify")(text(message));
    return result;
  }

 private:
  std::vector<std::string> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(waiting_, {});
  }

  std::mutex mutex_;
  std::vector<std::string> waiting_;
};

struct Session {
  Notices notices;
  std::optional<Engine> engine;  // after `notices`, which it calls
};
using SharedSession = std::shared_ptr<Session>;

struct DeviceTensor {
  SharedSession session;
  Tensor tensor;
};

// Views of a dictionary's tensors, and the objects behind them.
class Arguments {
 public:
  static Arguments inputs(const Engine& engine, const nb::dict& feed) {
    Arguments arguments;
    for (const auto [name, value] : feed) {
      if (arguments.add(engine, name, value, false)) continue;
      const auto declared = std::ranges::find(engine.inputs(), std::string_view(c_string(name)), &TensorInfo::name);
      const nb::object dtype = declared != engine.inputs().end() ? numpy_dtype(declared->dtype) : nb::none();
      const nb::object array = nb::module_::import_("keelrt._arrays").attr("as_array")(name, value, dtype);
      if (!arguments.add(engine, name, array, false)) {
        refuse(std::string("input \"") + c_string(name) + "\" has the type " + printed(array.attr("dtype")) +
               ", which KeelRT does not support");
      }
    }
    return arguments;
  }

  static Arguments outputs(const Engine& engine, const nb::dict& buffers) {
    Arguments arguments;
    for (const auto [name, value] : buffers) {
      const auto refuse_buffer = [&](const std::string& need) {
        refuse(std::string("the buffer for output \"") + c_string(name) + "\" must be " + need);
      };
      if (!arguments.add(engine, name, value, true)) {
        refuse_buffer("a DeviceTensor or a writable, C-contiguous array of numbers");
      }
      const TensorView& buffer = arguments.views_.back();
      const auto declared = std::ranges::find(engine.outputs(), buffer.name(), &TensorInfo::name);
      if (declared != engine.outputs().end() && declared->dtype != buffer.dtype()) {
        refuse_buffer(to_string(declared->dtype) + ", not " + to_string(buffer.dtype()));
      }
    }
    return arguments;
  }

  [[nodiscard]] const std::vector<TensorView>& views() const { return views_; }

 private:
  bool add(const Engine& engine, nb::handle name, nb::handle value, bool writable) {
    std::optional<TensorView> view = view_of_array(c_string(name), value, writable);
    if (!view && nb::isinstance<DeviceTensor>(value)) {
      const auto& given = nb::cast<const DeviceTensor&>(value);
      const std::string device = given.session->engine->info().device;
      if (device != engine.info().device) {
        refuse(std::string("\"") + c_string(name) + "\" is on " + device + ", but the session is on " +
               engine.info().device);
      }
      view = given.tensor.named(c_string(name));
    }
    if (!view) return false;
    views_.push_back(*view);
    held_.emplace_back(nb::borrow(name), nb::borrow(value));
    return true;
  }

  std::vector<TensorView> views_;
  std::vector<std::pair<nb::object, nb::object>> held_;
};

SharedSession load(const nb::bytes& source, bool is_path, nb::handle settings, nb::handle device) {
  auto session = std::make_shared<Session>();
  const Options options = session->notices.options(settings, device);
  const std::string_view bytes(source.c_str(), source.size());
  session->engine = session->notices.during(
      [&] { return is_path ? Engine(bytes, options) : Engine::from_memory(std::as_bytes(std::span(bytes)), options); });
  return session;
}

std::vector<Tensor> run(Session& session, const nb::tuple& names, const nb::dict& feed, Location location) {
  const Arguments inputs = Arguments::inputs(*session.engine, feed);
  std::vector<const char*> wanted;
  for (const nb::handle name : names) wanted.push_back(c_string(name));
  return session.notices.during([&] { return session.engine->run(inputs.views(), wanted, location); });
}

void run_into(Session& session, const nb::dict& buffers, const nb::dict& feed) {
  const Arguments inputs = Arguments::inputs(*session.engine, feed);
  const Arguments outputs = Arguments::outputs(*session.engine, buffers);
  const std::vector<TensorView> results = session.notices.during([&] {
    std::vector<TensorView> written = outputs.views();
    session.engine->run_into(inputs.views(), written);
    return written;
  });
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorView& buffer = outputs.views()[i];
    if (buffer.dtype() == results[i].dtype() && std::ranges::equal(buffer.shape(), results[i].shape())) continue;
    refuse("output \"" + std::string(buffer.name()) + "\" is " + type_text(results[i]) + ", but its buffer is " +
           type_text(buffer));
  }
}

Tensor copied(Session& session, const TensorView& tensor, Location location) {
  return session.notices.during([&] { return session.engine->copy(tensor, location); });
}

nb::list describe(std::span<const TensorInfo> tensors) {
  nb::list described;
  for (const TensorInfo& tensor : tensors) {
    nb::list shape;
    for (const TensorInfo::Axis& axis : tensor.shape.value_or(std::vector<TensorInfo::Axis>())) {
      shape.append(axis.size >= 0 ? nb::cast(axis.size) : axis.name.empty() ? nb::none() : text(axis.name));
    }
    described.append(nb::make_tuple(text(tensor.name), to_string(tensor.dtype), shape));
  }
  return described;
}

void define_device_tensor(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "DeviceTensor", "A tensor in the memory of a session's device.")
      .def_prop_ro("shape", [](const DeviceTensor& self) { return shape_tuple(self.tensor); })
      .def_prop_ro("dtype", [](const DeviceTensor& self) { return numpy_dtype(self.tensor.dtype()); })
      .def_prop_ro("device", [](const DeviceTensor& self) { return self.session->engine->info().device; })
      .def("data_ptr", [](const DeviceTensor& self) { return reinterpret_cast<uintptr_t>(self.tensor.data()); })
      .def("numpy",
           [](const DeviceTensor& self) { return to_array(copied(*self.session, self.tensor, Location::Host)); });
}

void define_engine(nb::module_& module) {
  nb::class_<Session>(module, "Engine")
      .def("info",
           [](const Session& self) {
             const KeelrtEngineInfo& info = self.engine->info();
             return nb::make_tuple(info.device, text(info.device_name), text(info.reason), info.kernels,
                                   info.precision);
           })
      .def("inputs", [](const Session& self) { return describe(self.engine->inputs()); })
      .def("outputs", [](const Session& self) { return describe(self.engine->outputs()); })
      .def("run",
           [](Session& self, const nb::tuple& names, const nb::dict& feed) {
             nb::list arrays;
             for (Tensor& output : run(self, names, feed, Location::Host)) arrays.append(to_array(std::move(output)));
             return arrays;
           })
      .def("run_on_device",
           [](const SharedSession& self, const nb::tuple& names, const nb::dict& feed) {
             nb::list tensors;
             for (Tensor& output : run(*self, names, feed, Location::Device)) {
               tensors.append(DeviceTensor{self, std::move(output)});
             }
             return tensors;
           })
      .def("run_into", &run_into)
      .def("to_device",
           [](const SharedSession& self, nb::handle array) {
             nb::dict feed;
             feed["array"] = array;
             const Arguments source = Arguments::inputs(*self->engine, feed);
             return DeviceTensor{self, copied(*self, source.views().front(), Location::Device)};
           })
      .def("profile",
           [](Session& self, const nb::dict& feed) {
             const Arguments inputs = Arguments::inputs(*self.engine, feed);
             nb::list steps;
             for (const Step& step : self.notices.during([&] { return self.engine->profile(inputs.views()); })) {
               steps.append(nb::make_tuple(text(step.kernel), step.device, text(step.nodes), step.flops, step.bytes,
                                           step.seconds));
             }
             return steps;
           })
      .def("measure_ceilings", [](Session& self) {
        const Ceilings ceilings = self.notices.during([&] { return self.engine->measure_ceilings(); });
        return nb::make_tuple(ceilings.flops_per_second, ceilings.bytes_per_second);
      });
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = error_module().attr("class_of")(static_cast<int>(error.status()));
    PyErr_SetObject(type.ptr(), text(error.what()).ptr());
  }
}

void define(nb::module_& module) {
  import_numpy();
  nb::register_exception_translator(translate);
  // A session that a daemon thread or a traceback still holds at exit is no fault.
  nb::set_leak_warnings(false);
  define_device_tensor(module);
  define_engine(module);
  module.def("load", &load);
  module.def("version", &version);
  module.def("build_info", &build_info);
  module.def("stages", &stages);
  module.def("dump", [](const nb::bytes& path, const std::string& stage, nb::handle settings, nb::handle device) {
    Notices notices;
    const Options options = notices.options(settings, device);
    const std::filesystem::path model = path.c_str();
    return text(notices.during([&] { return dump(model, stage, options); }));
  });
}

}  // namespace
}  // namespace keelrt::python

NB_MODULE(_native, module) { keelrt::python::define(module); }
