// The options of ONNX Runtime's providers, for keelrt._gpu_options.
#pragma once

#include "python/objects.h"

namespace keelrt::python {

void define_providers(nb::module_& module);

}  // namespace keelrt::python
