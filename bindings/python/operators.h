// The custom operators of a keelrt._loading.Settings, with Python functions as callbacks.
#pragma once

#include "python/objects.h"

namespace keelrt::python {

// Null if there are none. It refers to each Python callback only weakly, since one may refer to its own session and
// the garbage collector cannot see through an engine.
std::shared_ptr<const KeelrtOperators> operators_of(nb::handle settings);

// The exception with which a callback has just failed on this thread, or None.
nb::object take_callback_exception();

}  // namespace keelrt::python
