// Tensors to and from other libraries through DLPack, without copies. Everything here needs the GIL.
//
// KeelRT's work follows the legacy default stream and is complete when a call returns. So a producer is asked to order
// that stream after its own, and a consumer has nothing of ours to wait for.
#pragma once

#include "python/device_tensor.h"

namespace keelrt::python {

// Consumes the capsule. `follow_producer` may be None. Nothing if the elements are not dense and in row-major order.
nb::object from_dlpack(const nb::capsule& capsule, nb::handle follow_producer);

// __dlpack__ and __dlpack_device__, as the Python array API standard defines them.
nb::object to_dlpack(nb::pointer_and_handle<DeviceTensor> self, nb::handle stream, nb::handle max_version,
                     nb::handle dl_device, nb::handle copy);
nb::tuple dlpack_device(const DeviceTensor& tensor);

}  // namespace keelrt::python
