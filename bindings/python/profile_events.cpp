#include "python/profile_events.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "ort_profile/events.h"

namespace keelrt::python {

void define_profile_events(nb::module_& module) {
  using keel::ort_profile::Events;
  nb::class_<keel::ort_profile::Interval>(module, "Interval").def(nb::init<double, double, int64_t, int64_t>());
  nb::class_<Events>(module, "ProfileEvents")
      .def(nb::init<>())
      .def("add_session_event", &Events::add_session_event)
      .def("text", &Events::text);
}

}  // namespace keelrt::python
