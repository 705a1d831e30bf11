#include "python/profile_events.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "base/error.h"
#include "ort_profile/file.h"

namespace keelrt::python {

void define_profile_events(nb::module_& module) {
  using keel::ort_profile::Events;
  using keel::ort_profile::File;
  nb::class_<keel::ort_profile::Interval>(module, "Interval").def(nb::init<double, double, int64_t, int64_t>());
  nb::class_<Events>(module, "ProfileEvents").def(nb::init<>()).def("add_session_event", &Events::add_session_event);
  // Paths cross as bytes, since they need not be valid UTF-8.
  nb::class_<File>(module, "ProfileFile")
      .def("__init__",
           [](File* self, const nb::bytes& prefix) { new (self) File(std::string(prefix.c_str(), prefix.size())); })
      .def("write", [](const File& file, const Events& events) {
        try {
          const std::string path = file.write(events);
          return nb::bytes(path.data(), path.size());
        } catch (const keel::Error& error) {
          throw Error(static_cast<KeelrtStatus>(error.code()), error.what());
        }
      });
}

}  // namespace keelrt::python
