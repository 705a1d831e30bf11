// A tensor in the memory of the host or of a GPU, as a Python object. Everything here needs the GIL.
#pragma once

#include "keelrt/device.h"
#include "python/objects.h"

namespace keelrt::python {

// The number of a device: this for the CPU, else the N of "cuda:N".
constexpr int kCpu = -1;

std::string device_name(int ordinal);
KeelrtDevice* device_at(int ordinal);

struct DeviceTensor {
  int ordinal = kCpu;
  TensorView view;   // its location is the host if the device is the CPU
  nb::object owner;  // of the memory; null if the caller gave an address
  bool writable = true;
  // Memory that is shared through DLPack may have work queued on it by the other library.
  nb::object follow_producer;  // if not null, it orders the default stream after that work
  bool lent_to_stream = false;

  // Call before each use of the memory.
  void await_sharers() const;
};

// A view with its size worked out, after checking the type and the shape.
TensorView view_at(int ordinal, int32_t dtype, std::span<const int64_t> shape, const void* data);

// Takes over `tensor.owner`, and clears it.
nb::object take_owner(KeelrtTensor& tensor);

DeviceTensor allocate(int ordinal, DType dtype, std::span<const int64_t> shape);
// Between the host and the device `ordinal`, in any direction.
void copy(int ordinal, const TensorView& to, const TensorView& from);
DeviceTensor copy_of(const DeviceTensor& tensor, int ordinal);

void define_device_tensor(nb::module_& module);

}  // namespace keelrt::python
