#include "python/operators.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "keelrt/operators.hpp"
#include "python/arrays.h"
#include "python/threads.h"
#include "python/values.h"

namespace keelrt::python {
namespace {

thread_local PyObject* callback_exception = nullptr;

// An object that code without the GIL may copy and drop.
using Held = std::shared_ptr<const nb::object>;

Held hold(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* own) { with_gil([&] { delete own; }); }};
}

// Python 3.11 holds an exception as its type, its arguments and its traceback until it is asked for the object.
nb::object exception_of(nb::python_error& error) {
  error.restore();
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_DecRef(type);
  Py_DecRef(traceback);
  return nb::steal(value);
}

// Calls `work` with the GIL. Python's exception waits until the library has returned, and becomes its error's cause.
template <class Work>
void call_python(const Work& work) {
  with_gil([&] {
    try {
      work();
    } catch (nb::python_error& error) {
      const nb::object raised = exception_of(error);
      const nb::object earlier = take_callback_exception();
      callback_exception = raised.inc_ref().ptr();
      throw std::runtime_error(printed(python_function("keelrt._operators", "failure_text")(raised)));
    }
  });
}

// The callback may keep or change the array, so it gets its own.
nb::object copy_for_python(const TensorView& tensor) {
  return holds_numbers(tensor.dtype()) ? array_copy(tensor) : to_object(tensor, nb::none());
}

nb::dict attributes_of(const KeelrtNode& node) {
  nb::dict attributes;
  for (const auto& [value, is_tensor] : std::span(node.attributes, node.attribute_count)) {
    const nb::object array = copy_for_python({value.name,
                                              static_cast<DType>(value.dtype),
                                              {value.shape, static_cast<size_t>(value.rank)},
                                              value.data,
                                              value.bytes});
    attributes[text(value.name)] = is_tensor != 0 ? array : array.attr("tolist")();
  }
  return attributes;
}

void give_output(const Call& call, size_t index, nb::handle value) {
  if (value.is_none()) return;
  const auto& output = call.node().outputs[index];
  if (const std::optional<TensorView> view = view_of_array(output.name, value)) return call.set_output(index, *view);
  const auto dtype = static_cast<DType>(output.dtype);
  const nb::object array =
      python_function("keelrt._operators", "as_output")(value, dtype == kString ? nb::none() : numpy_dtype(dtype));
  if (const std::optional<TensorView> view = view_of_array(output.name, array)) return call.set_output(index, *view);
  std::vector<nb::object> held;
  call.set_output(index, value_of(output.name, array, {.dtype = KEELRT_STRING}, held));
}

void run_callback(const Call& call, nb::handle weak_callback, nb::handle attributes) {
  const nb::object callback = weak_callback();
  if (callback.is_none()) refuse("its callback has been dropped with the options that held it");
  const auto inputs = nb::borrow<nb::tuple>(checked(PyTuple_New(std::ssize(call.inputs()))));
  for (Py_ssize_t i = 0; i < std::ssize(call.inputs()); ++i)
    PyTuple_SetItem(inputs.ptr(), i, copy_for_python(call.inputs()[i]).release().ptr());
  const nb::object function = callback.attr("function");
  const nb::object results =
      checked(parked_at_exit([&] { return PyObject_Call(function.ptr(), inputs.ptr(), attributes.ptr()); }));
  const size_t wanted = call.node().output_count;
  // A list is the elements of a single output.
  const bool are_several = nb::isinstance<nb::tuple>(results) || (wanted > 1 && nb::isinstance<nb::list>(results));
  const size_t count = are_several ? nb::len(results) : results.is_none() ? 0 : 1;
  if (count != wanted)
    refuse("its callback returned " + std::to_string(count) + " outputs, but the node has " + std::to_string(wanted));
  for (size_t index = 0; index < count; ++index) give_output(call, index, are_several ? results[index] : results);
}

// A keelrt.OperatorOutput.
struct Promise {
  void apply(const KeelrtNode& node, KeelrtNodeOutput& output) const {
    output.like_input = like.value_or(-1);
    if (like && std::cmp_less(*like, node.input_count)) output.dtype = node.inputs[*like].dtype;
    if (dtype != 0) output.dtype = dtype;
    if (!shape) return;
    output.rank = static_cast<int32_t>(shape->size());
    std::copy_n(shape->begin(), std::min<size_t>(shape->size(), KEELRT_MAX_RANK), std::begin(output.shape));
  }

  int32_t dtype = 0;
  std::optional<int32_t> like;
  std::optional<std::vector<int64_t>> shape;
};

KernelFactory factory_of(nb::handle callback) {
  std::vector<Promise> promises;
  for (const nb::handle each : callback.attr("outputs")) {
    promises.push_back({nb::cast<int32_t>(each[0]), nb::cast<std::optional<int32_t>>(each[1]),
                        nb::cast<std::optional<std::vector<int64_t>>>(each[2])});
  }
  return [promises, weak = hold(nb::weakref(callback))](const KeelrtNode& node) {
    for (size_t i = 0; i < std::min(promises.size(), node.output_count); ++i) promises[i].apply(node, node.outputs[i]);
    Held attributes;
    call_python([&] { attributes = hold(attributes_of(node)); });
    return [weak, attributes](const Call& call) { call_python([&] { run_callback(call, *weak, *attributes); }); };
  };
}

}  // namespace

std::shared_ptr<const KeelrtOperators> operators_of(nb::handle settings) {
  const nb::object registered = settings.attr("operators");
  if (nb::len(registered) == 0) return nullptr;
  Operators operators;
  for (const nb::handle each : registered) {
    if (nb::isinstance<nb::bytes>(each)) {
      const auto proto = nb::borrow<nb::bytes>(each);
      operators.add_functions(std::as_bytes(std::span(proto.c_str(), proto.size())));
    } else if (nb::hasattr(each, "function")) {
      operators.add_factory(c_string(each.attr("domain"), "a domain"), c_string(each.attr("op_type"), "an op_type"),
                            factory_of(each));
    } else {
      const auto& library = *reinterpret_cast<const KeelrtOperators*>(nb::cast<uintptr_t>(each.attr("address")));
      const Held owner = hold(nb::borrow(each));
      for (const KeelrtCallback& callback : std::span(library.callbacks, library.callback_count))
        operators.add(callback, owner);
    }
  }
  return operators.share();
}

nb::object take_callback_exception() {
  return callback_exception != nullptr ? nb::steal(std::exchange(callback_exception, nullptr)) : nb::none();
}

}  // namespace keelrt::python
