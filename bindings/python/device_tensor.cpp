#include "python/device_tensor.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "ort_options/default_precision.h"
#include "python/arrays.h"
#include "python/dlpack.h"
#include "python/threads.h"

namespace keelrt::python {
namespace {

using Shape = std::vector<int64_t>;

void copy_into(const DeviceTensor& to, const DeviceTensor& from) {
  if (!to.writable) refuse("the tensor to copy into is read-only");
  if (to.view.dtype() != from.view.dtype() || to.view.size() != from.view.size()) {
    refuse("a tensor that is " + type_text(from.view) + " cannot be copied into one that is " + type_text(to.view));
  }
  if (to.ordinal != kCpu && from.ordinal != kCpu && to.ordinal != from.ordinal) {
    copy_into(to, copy_of(from, kCpu));
    return;
  }
  to.await_sharers();
  from.await_sharers();
  copy(std::max(to.ordinal, from.ordinal), to.view, from.view);
}

// `dtype`, unless it is 0, gives the elements another type of the same size.
DeviceTensor over_array(nb::handle array, int32_t dtype) {
  const std::optional<TensorView> view = view_of_array(nullptr, array);
  if (!view) refuse("a tensor cannot hold elements of the type " + printed(array.attr("dtype")));
  if (dtype != 0 && keelrt_dtype_size(dtype) != size_of(view->dtype())) {
    refuse("elements of " + to_string(view->dtype()) + " cannot be read as " + to_string(static_cast<DType>(dtype)));
  }
  return {.view = view_at(kCpu, dtype != 0 ? dtype : view->raw().dtype, view->shape(), view->data()),
          .owner = nb::borrow(array),
          .writable = view_of_array(nullptr, array, true).has_value()};
}

nb::object shared_array(nb::pointer_and_handle<DeviceTensor> self) {
  if (self.p->ordinal != kCpu) refuse("an array cannot share the memory of a GPU");
  return array_over(self.p->view, nb::borrow(self.h), self.p->writable);
}

nb::object copied_array(const DeviceTensor& self) {
  const DeviceTensor on_host = copy_of(self, kCpu);
  return array_over(on_host.view, on_host.owner);
}

}  // namespace

std::string device_name(int ordinal) { return ordinal == kCpu ? "cpu" : "cuda:" + std::to_string(ordinal); }

KeelrtDevice* device_at(int ordinal) {
  static auto* const opened = new std::map<int, KeelrtDevice*>;  // guarded by the GIL, and usable while Python exits
  if (const auto known = opened->find(ordinal); known != opened->end()) return known->second;
  KeelrtDevice* device = nullptr;
  call_unlocked([&] { return keelrt_device_open(device_name(ordinal).c_str(), &device); });
  return (*opened)[ordinal] = device;
}

void DeviceTensor::await_sharers() const {
  if (follow_producer.is_valid()) follow_producer();
  if (!lent_to_stream) return;
  // Not that stream alone, which may have been destroyed since.
  KeelrtDevice* device = device_at(ordinal);
  call_unlocked([&] { return keelrt_device_wait(device); });
}

TensorView view_at(int ordinal, int32_t dtype, std::span<const int64_t> shape, const void* data) {
  auto bytes = static_cast<int64_t>(keelrt_dtype_size(dtype));
  if (bytes == 0) refuse("a tensor cannot hold elements of the ONNX type " + std::to_string(dtype));
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      refuse("a tensor cannot have an axis of the size " + std::to_string(size));
  }
  return {nullptr, static_cast<DType>(dtype),  shape,
          data,    static_cast<size_t>(bytes), ordinal == kCpu ? Location::Host : Location::Device};
}

nb::object take_owner(KeelrtTensor& tensor) {
  nb::capsule owner(tensor.owner, [](void* held) noexcept { keelrt_release(static_cast<KeelrtOwner*>(held)); });
  tensor.owner = nullptr;
  return owner;
}

DeviceTensor allocate(int ordinal, DType dtype, std::span<const int64_t> shape) {
  const char somewhere = 0;
  KeelrtTensor tensor = view_at(ordinal, static_cast<int32_t>(dtype), shape, &somewhere).raw();
  KeelrtDevice* device = device_at(ordinal);
  call_unlocked([&] { return keelrt_device_allocate(device, &tensor); });
  return {.ordinal = ordinal, .view = view_at(ordinal, tensor.dtype, shape, tensor.data), .owner = take_owner(tensor)};
}

void copy(int ordinal, const TensorView& to, const TensorView& from) {
  KeelrtDevice* device = device_at(ordinal);
  KeelrtTensor written = to.raw();
  call_unlocked([&] { return keelrt_device_copy(device, &from.raw(), &written); });
}

DeviceTensor copy_of(const DeviceTensor& tensor, int ordinal) {
  DeviceTensor result = allocate(ordinal, tensor.view.dtype(), tensor.view.shape());
  copy_into(result, tensor);
  return result;
}

void define_device_tensor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<DeviceTensor>(module, "DeviceTensor", "A tensor in the memory of the host or of a GPU.")
      .def_prop_ro("shape", [](const DeviceTensor& self) { return shape_tuple(self.view); })
      .def_prop_ro("dtype", [](const DeviceTensor& self) { return numpy_dtype(self.view.dtype()); })
      .def_prop_ro("device", [](const DeviceTensor& self) { return device_name(self.ordinal); })
      .def_prop_ro("nbytes", [](const DeviceTensor& self) { return self.view.raw().bytes; })
      .def_prop_ro("_element_type", [](const DeviceTensor& self) { return self.view.raw().dtype; })
      .def_ro("_ordinal", &DeviceTensor::ordinal)
      .def("data_ptr", [](const DeviceTensor& self) { return reinterpret_cast<uintptr_t>(self.view.data()); })
      .def("numpy", &copied_array)
      .def("_shared_array", &shared_array)
      .def("_copy_to", &copy_of)
      .def("_copy_from", &copy_into)
      .def("_await_sharers", &DeviceTensor::await_sharers)
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", &dlpack_device);
  module.def("allocate", [](int ordinal, int32_t dtype, const Shape& shape) {
    return allocate(ordinal, static_cast<DType>(dtype), shape);
  });
  module.def("at_address", [](int ordinal, int32_t dtype, const Shape& shape, uintptr_t address) {
    return DeviceTensor{ordinal, view_at(ordinal, dtype, shape, reinterpret_cast<void*>(address))};
  });
  module.def("over_array", &over_array);
  module.def("from_capsule", &from_dlpack, "capsule"_a, "follow_producer"_a = nb::none());
  module.def("has_gpu", [] {
    const Unlocked unlocked;
    return keelrt_has_gpu() != 0;
  });
  module.def("default_precision", [](int ordinal, const std::string& forced_tier) {
    return keel::ort_options::default_precision(*keelrt_device_info(device_at(ordinal)), forced_tier);
  });
  module.def("device_info", [](int ordinal) {
    const KeelrtDeviceInfo& info = *keelrt_device_info(device_at(ordinal));
    return nb::make_tuple(info.device, text(info.device_name), info.kernels);
  });
  module.def("gpu_count", [] {
    int32_t count = 0;
    call_unlocked([&] { return keelrt_gpu_count(&count); });
    return count;
  });
  module.def("wait", [](int ordinal) {
    KeelrtDevice* device = device_at(ordinal);
    call_unlocked([&] { return keelrt_device_wait(device); });
  });
}

}  // namespace keelrt::python
