// Uses NumPy's own C API: the buffer protocol and DLPack cost a microsecond an array, and cannot describe bfloat16.
#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

#include "keelrt/values.hpp"

namespace keelrt::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>);

struct NumpyType {
  DType dtype;
  int number;
};

constexpr std::array<NumpyType, 16> kNumpyTypes{{
    {DType::Float32, NPY_FLOAT32},
    {DType::Int64, NPY_INT64},
    {DType::UInt8, NPY_UINT8},
    {DType::Int32, NPY_INT32},
    {DType::Bool, NPY_BOOL},
    {DType::Float16, NPY_FLOAT16},
    {DType::Float64, NPY_FLOAT64},
    {DType::Int8, NPY_INT8},
    {DType::Int16, NPY_INT16},
    {DType::UInt16, NPY_UINT16},
    {DType::UInt32, NPY_UINT32},
    {DType::UInt64, NPY_UINT64},
    // C's long has the size of one of these, so NumPy has two numbers for that size.
    {DType::Int32, NPY_INT},
    {DType::UInt32, NPY_UINT},
    {DType::Int64, NPY_LONGLONG},
    {DType::UInt64, NPY_ULONGLONG},
}};

std::optional<DType> dtype_of_array(PyArrayObject* array) {
  const auto* type = std::ranges::find(kNumpyTypes, PyArray_TYPE(array), &NumpyType::number);
  if (type != kNumpyTypes.end()) return type->dtype;
  const nb::handle dtype(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  for (int32_t number = KEELRT_BFLOAT16; keelrt_dtype_name(number) != nullptr; ++number) {
    if (dtype.attr("name").equal(nb::str(keelrt_dtype_name(number)))) return static_cast<DType>(number);
  }
  return std::nullopt;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

std::span<const int64_t> shape_of_array(nb::handle value) {
  if (!PyArray_Check(value.ptr())) return {};
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  return {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))};
}

std::optional<TensorView> view_of_array(const char* name, nb::handle value, bool writable) {
  if (!PyArray_Check(value.ptr())) return std::nullopt;
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  const std::optional<DType> dtype = dtype_of_array(array);
  if (!dtype || !PyArray_ISCARRAY_RO(array) || (writable && !PyArray_ISWRITEABLE(array))) return std::nullopt;
  return TensorView(name, *dtype, shape_of_array(value), PyArray_DATA(array), PyArray_NBYTES(array));
}

nb::object numpy_dtype(DType dtype) {
  const auto* type = std::ranges::find(kNumpyTypes, dtype, &NumpyType::dtype);
  if (type == kNumpyTypes.end()) return slow_path("extension_type")(to_string(dtype).c_str());
  return checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type->number)));
}

nb::object array_over(const TensorView& view, nb::object owner, bool writable) {
  auto* dtype = reinterpret_cast<PyArray_Descr*>(numpy_dtype(view.dtype()).release().ptr());
  nb::object array =
      checked(PyArray_NewFromDescr(&PyArray_Type, dtype, view.raw().rank, view.shape().data(), nullptr, view.data(),
                                   writable ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO, nullptr));
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) < 0) {
    throw nb::python_error();
  }
  return array;
}

nb::object array_copy(const TensorView& view) {
  auto* dtype = reinterpret_cast<PyArray_Descr*>(numpy_dtype(view.dtype()).release().ptr());
  nb::object copy = checked(PyArray_Empty(view.raw().rank, view.shape().data(), dtype, 0));
  auto* array = reinterpret_cast<PyArrayObject*>(copy.ptr());
  std::copy_n(static_cast<const char*>(view.data()), PyArray_NBYTES(array), PyArray_BYTES(array));
  return copy;
}

nb::object string_array(const TensorView& view) {
  nb::object array = checked(PyArray_SimpleNew(view.raw().rank, view.shape().data(), NPY_OBJECT));
  // The elements start as null pointers.
  auto** element = static_cast<PyObject**>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())));
  for (const auto [bytes, size] : std::span(static_cast<const KeelrtString*>(view.data()), view.size()))
    *element++ = checked(PyUnicode_DecodeUTF8(bytes, static_cast<Py_ssize_t>(size), "surrogateescape")).release().ptr();
  return array;
}

}  // namespace keelrt::python
