#include "python/values.h"

#include "python/arrays.h"

namespace keelrt::python {
namespace {

auto helper(const char* function) { return python_function("keelrt._containers", function); }

// Over the objects' own bytes, which `held` keeps.
Value tensor_of_strings(const char* name, nb::handle object, std::vector<nb::object>& held) {
  const nb::object parts = held.emplace_back(helper("shape_and_elements")(text(name), object));
  std::vector<int64_t> shape;
  for (const nb::handle size : parts[0]) shape.push_back(nb::cast<int64_t>(size));
  const auto elements = nb::borrow<nb::list>(parts[1]);
  auto owned = std::make_unique<std::vector<KeelrtString>>();
  std::vector<KeelrtString>& texts = *owned;
  held.emplace_back(
      nb::capsule(owned.release(), [](void* list) noexcept { delete static_cast<std::vector<KeelrtString>*>(list); }));
  texts.reserve(elements.size());
  for (Py_ssize_t i = 0, count = std::ssize(elements); i < count; ++i) {
    const nb::handle each = PyList_GetItem(elements.ptr(), i);  // the stable ABI's iterators are far slower
    Py_ssize_t size = 0;
    if (const char* data = PyUnicode_CheckExact(each.ptr()) ? PyUnicode_AsUTF8AndSize(each.ptr(), &size) : nullptr) {
      texts.push_back({data, static_cast<size_t>(size)});
      continue;
    }
    PyErr_Clear();  // of a lone surrogate, which stands for a byte
    const auto bytes = nb::borrow<nb::bytes>(
        nb::isinstance<nb::bytes>(each) ? each : held.emplace_back(helper("encoded")(text(name), each)));
    texts.push_back({bytes.c_str(), bytes.size()});
  }
  return TensorView(name, kString, shape, texts.data(), std::span(texts).size_bytes());
}

Value tensor_of(const char* name, nb::handle object, int32_t dtype, std::vector<nb::object>& held) {
  if (dtype == KEELRT_STRING) return tensor_of_strings(name, object, held);
  const nb::handle array =
      held.emplace_back(slow_path("as_host_array")(text(name), object, numpy_dtype(static_cast<DType>(dtype))));
  const std::optional<TensorView> view = view_of_array(name, array);
  if (!view) refuse("input " + in_quotes(name) + " needs numbers, but holds the type " + printed(array.attr("dtype")));
  return *view;
}

class Converter {
 public:
  explicit Converter(nb::object owner) : owner_(std::move(owner)) {}

  nb::object convert(const TensorView& value) {
    if (value.dtype() == kNone) return nb::none();
    if (value.dtype() == kString) return string_array(value);
    if (value.dtype() == kMap) return dictionary(parts_of(value)[0], parts_of(value)[1]);
    if (value.dtype() != kSequence) return array_over(value, owner_);
    nb::list items;
    for (const TensorView& item : parts_of(value)) items.append(convert(item));
    return items;
  }

 private:
  [[nodiscard]] nb::list elements(const TensorView& tensor) const {
    nb::list list;
    if (tensor.dtype() == DType::Float32) {
      for (const float number : tensor.values<float>()) list.append(number);
    } else {
      const nb::object array = tensor.dtype() == kString ? string_array(tensor) : array_over(tensor, owner_);
      list = nb::borrow<nb::list>(array.attr("tolist")());
    }
    return list;
  }

  nb::dict dictionary(const TensorView& keys, const TensorView& values) {
    // The maps of a sequence share their keys.
    if (std::exchange(keys_at_, keys.data()) != keys.data()) keys_ = elements(keys);
    const nb::list listed = elements(values);
    nb::dict map;
    for (size_t i = 0; i < listed.size(); ++i) map[keys_[i]] = listed[i];
    return map;
  }

  nb::object owner_;
  const void* keys_at_ = nullptr;
  nb::list keys_;
};

}  // namespace

Value value_of(const char* name, nb::handle object, const KeelrtValueType& type, std::vector<nb::object>& held) {
  if (object.is_none()) return Value::none(name);
  if (type.dtype == KEELRT_OPTIONAL) return value_of(name, object, *type.element, held);
  if (type.dtype == KEELRT_MAP) {
    const nb::object halves = helper("keys_and_values")(text(name), object);
    return Value::map(name, tensor_of(name, nb::object(halves[0]), type.key_dtype, held),
                      tensor_of(name, nb::object(halves[1]), type.element->dtype, held));
  }
  if (type.dtype != KEELRT_SEQUENCE) return tensor_of(name, object, type.dtype, held);
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object))
    refuse("input " + in_quotes(name) + " is " + type.text + ", so it must be given as a list");
  std::vector<Value> items;
  for (const nb::handle item : nb::tuple(object)) items.push_back(value_of(name, item, *type.element, held));
  return Value::sequence(name, std::move(items));
}

nb::object to_object(const TensorView& value, nb::object owner) { return Converter(std::move(owner)).convert(value); }

}  // namespace keelrt::python
