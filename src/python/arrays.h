// Tensors to and from NumPy arrays, without copies. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "keelrt/keelrt.hpp"

namespace keelrt::python {

namespace nb = nanobind;

// Call once, before the rest.
void import_numpy();

// Nothing, unless `value` is an array that the engine can use as it lies in memory.
std::optional<TensorView> view_of_array(const char* name, nb::handle value, bool writable = false);

// An array that takes over a host tensor.
nb::object to_array(Tensor tensor);

nb::object numpy_dtype(DType dtype);

}  // namespace keelrt::python
