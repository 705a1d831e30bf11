// The generation loop as a Python object, for keelrt.Generator.
#pragma once

#include "python/objects.h"

namespace keelrt::python {

void define_generator(nb::module_& module);

}  // namespace keelrt::python
