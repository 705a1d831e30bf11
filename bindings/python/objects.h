// Small conversions between Python's objects and C++'s. Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstring>
#include <string>
#include <string_view>

#include "keelrt/keelrt.hpp"

namespace keelrt::python {

namespace nb = nanobind;

[[noreturn]] inline void refuse(const std::string& message) { throw Error(KEELRT_INVALID_ARGUMENT, message); }

// Takes the new reference that a function of Python's C API gave.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Names come from the model's file, so they need not be valid UTF-8.
inline nb::object text(std::string_view bytes) {
  return checked(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

// Lives as long as `value`.
inline const char* c_string(nb::handle value, const char* what = "the name of an input or output") {
  if (!nb::isinstance<nb::str>(value)) throw nb::type_error((std::string(what) + " must be a str").c_str());
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  if (std::strlen(bytes) != static_cast<size_t>(size)) refuse(std::string(what) + " holds a null character");
  return bytes;
}

inline std::string printed(nb::handle value) { return nb::str(value).c_str(); }

inline std::string in_quotes(std::string_view name) { return '"' + std::string(name) + '"'; }

inline nb::tuple shape_tuple(const TensorView& tensor) {
  nb::list shape;
  for (const int64_t size : tensor.shape()) shape.append(size);
  return nb::tuple(shape);
}

// "float32 of shape (2, 3)"
inline std::string type_text(const TensorView& tensor) {
  return to_string(tensor.dtype()) + " of shape " + printed(shape_tuple(tensor));
}

// Stops this thread for good.
[[noreturn]] void park_thread();

// For `work` that runs Python code or takes the GIL, and throws nothing but a std::exception. When Python exits it ends
// a daemon thread by unwinding its stack, and the callers' destructors would then run without the GIL.
template <class Work>
auto parked_at_exit(const Work& work) {
  try {
    return work();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    park_thread();
  }
}

inline auto python_function(const char* module, const char* name) {
  return [function = nb::object(nb::module_::import_(module).attr(name))](const auto&... arguments) {
    return parked_at_exit([&] { return function(arguments...); });
  };
}

// A function of keelrt._arrays, where the slow paths are.
inline auto slow_path(const char* function) { return python_function("keelrt._arrays", function); }

}  // namespace keelrt::python
