// Tensors to and from NumPy arrays, without copies. Everything here needs the GIL.
#pragma once

#include <optional>

#include "python/objects.h"

namespace keelrt::python {

// Call once, before the rest.
void import_numpy();

// Empty for anything but an array.
std::span<const int64_t> shape_of_array(nb::handle value);

// Nothing, unless `value` is an array that the engine can use as it lies in memory.
std::optional<TensorView> view_of_array(const char* name, nb::handle value, bool writable = false);

// An array over a host tensor, which keeps `owner` alive.
nb::object array_over(const TensorView& view, nb::object owner, bool writable = true);

// A new array with the elements of a host tensor.
nb::object array_copy(const TensorView& view);

// A new array of objects, with a str for each string of the tensor.
nb::object string_array(const TensorView& view);

nb::object numpy_dtype(DType dtype);

}  // namespace keelrt::python
