#include "python/inputs.h"

#include <bit>

#include "keelrt/model.h"
#include "python/arrays.h"
#include "python/values.h"

namespace keelrt::python {
namespace {

// None for a name that the model does not know.
nb::object declared_dtype(const Session& session, std::string_view name) {
  for (const auto declaration : {keelrt_engine_input, keelrt_engine_overridable_initializer}) {
    for (size_t index = 0; const KeelrtTensorInfo* input = declaration(session.engine->raw(), index); ++index) {
      if (input->name == name) return numpy_dtype(static_cast<DType>(input->dtype));
    }
  }
  return nb::none();
}

// Null for a tensor of numbers, or a name that the model does not know.
const KeelrtValueType* other_type(const Session& session, std::string_view name) {
  if (session.takes_only_numbers) return nullptr;
  const std::span<const TensorInfo> inputs = session.engine->inputs();
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!is_plain(static_cast<int32_t>(inputs[index].dtype)) && inputs[index].name == name)
      return input_type(*session.engine, index);
  }
  return nullptr;
}

}  // namespace

std::optional<TensorView> view_for(const Session& session, const char* name, nb::handle value, bool writable,
                                   Sharers sharers) {
  // nb::isinstance would look the type up in each call.
  static auto* const device_tensor = reinterpret_cast<PyTypeObject*>(nb::type<DeviceTensor>().ptr());
  if (PyObject_TypeCheck(value.ptr(), device_tensor) == 0) return view_of_array(name, value, writable);
  const DeviceTensor& tensor = *nb::inst_ptr<DeviceTensor>(value);
  if (tensor.ordinal != kCpu && tensor.ordinal != session.ordinal) {
    refuse(in_quotes(name) + " is on " + device_name(tensor.ordinal) + ", but the session is on " +
           device_name(session.ordinal));
  }
  if (writable && !tensor.writable) return std::nullopt;
  if (sharers == Sharers::Await) tensor.await_sharers();
  return tensor.view.named(name);
}

Inputs::Inputs(const Session& session, nb::handle feed, Sharers sharers) : sharers_(sharers) {
  const auto values = nb::isinstance<nb::dict>(feed) ? nb::borrow<nb::dict>(feed)
                                                     : nb::borrow<nb::dict>(slow_path("by_name")(feed, "input_feed"));
  views_.reserve(values.size());
  held_.reserve(2 * values.size());
  for (const auto [name, value] : values) {
    held_.push_back(nb::borrow(name));
    held_.push_back(nb::borrow(value));
    add(session, name, value);
  }
}

std::optional<TensorView> Inputs::view_of(const Session& session, const char* name, nb::handle value) {
  const std::span<const int64_t> shape = shape_of_array(value);
  if (shape.size() <= KEELRT_MAX_RANK) return view_for(session, name, value, false, sharers_);
  std::optional<TensorView> view = view_of_array(name, held_.emplace_back(value.attr("ravel")()));
  if (!view) return view;
  KeelrtTensor& tensor = *detail::raw(&*view);
  tensor.rank = KEELRT_LONG_SHAPE;
  tensor.shape[0] = std::ssize(shape);
  tensor.shape[1] = std::bit_cast<int64_t>(long_shapes_.emplace_back(shape.begin(), shape.end()).data());
  return view;
}

void Inputs::add(const Session& session, nb::handle name, nb::handle value) {
  const char* label = c_string(name);
  if (const KeelrtValueType* type = other_type(session, label)) {
    const nb::object object = slow_path("unwrapped")(value);
    views_.push_back(values_.emplace_back(value_of(label, object, *type, held_)));
    return;
  }
  std::optional<TensorView> view = view_of(session, label, value);
  if (!view) {
    const nb::handle usable = held_.emplace_back(slow_path("as_input")(name, value, declared_dtype(session, label)));
    view = view_of(session, label, usable);
    if (!view) {
      refuse("input " + in_quotes(label) + " has the type " + printed(usable.attr("dtype")) +
             ", which KeelRT does not support");
    }
  }
  views_.push_back(*view);
}

}  // namespace keelrt::python
