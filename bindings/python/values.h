// Strings, sequences, maps and optionals to and from Python's objects, in the forms that ONNX Runtime uses: arrays of
// objects, lists, dictionaries and None. Everything here needs the GIL.
#pragma once

#include <vector>

#include "keelrt/values.hpp"
#include "python/objects.h"

namespace keelrt::python {

// Whether values of this dtype are tensors of numbers.
inline bool is_plain(int32_t dtype) { return dtype != KEELRT_STRING && dtype < KEELRT_SEQUENCE; }

// `held` takes the arrays that the result points into.
Value value_of(const char* name, nb::handle object, const KeelrtValueType& type, std::vector<nb::object>& held);

// Any value on the host. Its arrays keep `owner` alive.
nb::object to_object(const TensorView& value, nb::object owner);

}  // namespace keelrt::python
