// keelrt._native: the engine, with NumPy and DLPack in and out. _native.pyi declares its types, and the package's
// other modules are its only users.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <filesystem>

#include "keelrt/model.h"
#include "python/arrays.h"
#include "python/building.h"
#include "python/generator.h"
#include "python/operators.h"
#include "python/profile_events.h"
#include "python/providers.h"

namespace keelrt::python {
namespace {

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("keelrt._errors").attr("class_of")(static_cast<int>(error.status()));
    nb::object raised = type(text(error.what()));
    if (const nb::object cause = take_callback_exception();
        !cause.is_none() && error.status() == KEELRT_OPERATOR_FAILED) {
      raised.attr("__cause__") = cause;
      // KeyboardInterrupt and SystemExit pass through as they are.
      if (PyErr_GivenExceptionMatches(cause.ptr(), PyExc_Exception) == 0) raised = cause;
    }
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  } catch (const std::filesystem::filesystem_error& error) {
    // A str may hold lone surrogates, which on Windows name no file.
    if (error.code() != std::errc::illegal_byte_sequence) throw;
    translate(std::make_exception_ptr(Error(KEELRT_INVALID_ARGUMENT, "a path is not valid Unicode")), nullptr);
  }
}

void define(nb::module_& module) {
  import_numpy();
  nb::register_exception_translator(translate);
  // A session that a daemon thread or a traceback still holds at exit is no fault.
  nb::set_leak_warnings(false);
  define_threads(module);
  define_device_tensor(module);
  nb::class_<Session> engine = define_engine(module);
  define_runs(engine);
  define_engine_files(engine);
  define_generator(module);
  define_providers(module);
  define_profile_events(module);
  module.def("version", &version);
  module.def("build_info", [] { return build_info(); });
  module.def("stages", &stages);
  module.def("set_random_seed", &keelrt_set_random_seed);
  module.def("dtype_name", &keelrt_dtype_name);
}

}  // namespace
}  // namespace keelrt::python

NB_MODULE(_native, module) { keelrt::python::define(module); }
