#include "python/dlpack.h"

#include <dlpack/dlpack.h>

#include <array>

#include "python/threads.h"

namespace keelrt::python {
namespace {

constexpr int64_t kLegacyStream = 1;
constexpr int64_t kNoOrdering = -1;

struct ElementType {
  DType dtype;
  DLDataTypeCode code;
};

// KeelRT keeps each narrower element in a byte of its own, which no other library expects.
constexpr std::array<ElementType, 18> kElementTypes{{
    {DType::Float32, kDLFloat},
    {DType::Float16, kDLFloat},
    {DType::Float64, kDLFloat},
    {DType::BFloat16, kDLBfloat},
    {DType::Int8, kDLInt},
    {DType::Int16, kDLInt},
    {DType::Int32, kDLInt},
    {DType::Int64, kDLInt},
    {DType::UInt8, kDLUInt},
    {DType::UInt16, kDLUInt},
    {DType::UInt32, kDLUInt},
    {DType::UInt64, kDLUInt},
    {DType::Bool, kDLBool},
    {DType::Float8E4M3FN, kDLFloat8_e4m3fn},
    {DType::Float8E4M3FNUZ, kDLFloat8_e4m3fnuz},
    {DType::Float8E5M2, kDLFloat8_e5m2},
    {DType::Float8E5M2FNUZ, kDLFloat8_e5m2fnuz},
    {DType::Float8E8M0, kDLFloat8_e8m0fnu},
}};

template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <class Managed>
constexpr const char* kFreshName = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kUsedName = kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

template <class Managed>
void release(void* pointer) noexcept {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

std::array<int64_t, KEELRT_MAX_RANK> dense_strides(std::span<const int64_t> shape) {
  std::array<int64_t, KEELRT_MAX_RANK> strides{};
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

bool is_dense(const TensorView& view, const int64_t* strides) {
  if (strides == nullptr || view.size() == 0) return true;
  const auto dense = dense_strides(view.shape());
  for (size_t axis = 0; axis < view.shape().size(); ++axis) {
    if (view.shape()[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

int ordinal_of(const DLDevice& device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return kCpu;
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) return device.device_id;
  refuse("the tensor is on a device of DLPack's type " + std::to_string(device.device_type) + ", not the CPU or CUDA");
}

DType dtype_from(const DLDataType& type) {
  for (const auto& [dtype, code] : kElementTypes) {
    if (type.code == code && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  refuse("KeelRT has no element type for DLPack's code " + std::to_string(type.code) + " with " +
         std::to_string(type.bits * type.lanes) + " bits");
}

template <class Managed>
nb::object consume(const nb::capsule& capsule, nb::handle follow_producer) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kFreshName<Managed>));
  bool writable = true;
  if constexpr (kIsVersioned<Managed>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      refuse("the tensor uses version " + std::to_string(managed->version.major) + " of DLPack, and KeelRT version 1");
    writable = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
  }
  const DLTensor& tensor = managed->dl_tensor;
  const int ordinal = ordinal_of(tensor.device);
  const TensorView view =
      view_at(ordinal, static_cast<int32_t>(dtype_from(tensor.dtype)), {tensor.shape, static_cast<size_t>(tensor.ndim)},
              static_cast<const char*>(tensor.data) + tensor.byte_offset);
  if (!is_dense(view, tensor.strides)) return nb::none();
  PyCapsule_SetName(capsule.ptr(), kUsedName<Managed>);
  return nb::cast(DeviceTensor{ordinal, view, nb::capsule(managed, &release<Managed>), writable,
                               follow_producer.is_none() ? nb::object() : nb::borrow(follow_producer)});
}

// What a consumer holds.
template <class Managed>
struct Loan {
  Managed managed{};
  std::array<int64_t, KEELRT_MAX_RANK> strides{};
  PyObject* tensor = nullptr;  // owns the memory and the shape

  // The consumer may call this from any thread.
  static void end(Managed* managed) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(managed->manager_ctx));
    if (Py_IsInitialized() == 0) return;
    const nb::gil_scoped_acquire locked;
    Py_DECREF(loan->tensor);
  }
};

template <class Managed>
nb::object lend(nb::handle object, bool is_copy) {
  const auto& tensor = nb::cast<const DeviceTensor&>(object);
  const TensorView& view = tensor.view;
  const auto* type = std::ranges::find(kElementTypes, view.dtype(), &ElementType::dtype);
  if (type == kElementTypes.end()) throw nb::buffer_error(("DLPack cannot carry " + to_string(view.dtype())).c_str());
  auto loan = std::make_unique<Loan<Managed>>();
  Managed& managed = loan->managed;
  if constexpr (kIsVersioned<Managed>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags =
        (tensor.writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY) | (is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  } else if (!tensor.writable) {
    throw nb::buffer_error("a read-only tensor needs version 1 of DLPack");
  }
  loan->strides = dense_strides(view.shape());
  managed.dl_tensor = {.data = view.size() == 0 ? nullptr : view.data(),
                       .device = {tensor.ordinal == kCpu ? kDLCPU : kDLCUDA, std::max(tensor.ordinal, 0)},
                       .ndim = view.raw().rank,
                       .dtype = {static_cast<uint8_t>(type->code), static_cast<uint8_t>(8 * size_of(type->dtype)), 1},
                       .shape = const_cast<int64_t*>(view.shape().data()),
                       .strides = loan->strides.data()};
  managed.deleter = &Loan<Managed>::end;
  nb::object capsule = checked(PyCapsule_New(&managed, kFreshName<Managed>, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kFreshName<Managed>) != 0)
      release<Managed>(PyCapsule_GetPointer(self, kFreshName<Managed>));
  }));
  loan->tensor = object.inc_ref().ptr();
  managed.manager_ctx = loan.release();
  return capsule;
}

void order_for(DeviceTensor& tensor, int64_t stream) {
  if (stream == 0) throw nb::value_error("the stream 0 is ambiguous in DLPack; the legacy default stream is 1");
  if (stream != kNoOrdering) tensor.await_sharers();
  if (stream == kLegacyStream) return;
  tensor.lent_to_stream = true;
  if (stream == kNoOrdering || !tensor.follow_producer.is_valid()) return;
  KeelrtDevice* device = device_at(tensor.ordinal);
  call_unlocked([&] { return keelrt_device_wait_for_stream(device, reinterpret_cast<void*>(kLegacyStream)); });
}

}  // namespace

nb::object from_dlpack(const nb::capsule& capsule, nb::handle follow_producer) {
  if (PyCapsule_IsValid(capsule.ptr(), kFreshName<DLManagedTensorVersioned>) != 0)
    return consume<DLManagedTensorVersioned>(capsule, follow_producer);
  if (PyCapsule_IsValid(capsule.ptr(), kFreshName<DLManagedTensor>) != 0)
    return consume<DLManagedTensor>(capsule, follow_producer);
  refuse("the capsule is not one of DLPack's, or has been used already");
}

nb::object to_dlpack(nb::pointer_and_handle<DeviceTensor> self, nb::handle stream, nb::handle max_version,
                     nb::handle dl_device, nb::handle copy) {
  const int ordinal =
      dl_device.is_none()
          ? self.p->ordinal
          : ordinal_of({static_cast<DLDeviceType>(nb::cast<int>(nb::int_(dl_device[0]))), nb::cast<int>(dl_device[1])});
  const bool moves = ordinal != self.p->ordinal;
  const bool copies = copy.is_none() ? moves : static_cast<bool>(nb::bool_(copy));
  if (moves && !copies) throw nb::buffer_error("the tensor is on another device, and a copy was ruled out");
  const nb::object lent = copies ? nb::cast(copy_of(*self.p, ordinal)) : nb::borrow(self.h);
  if (ordinal != kCpu)
    order_for(nb::cast<DeviceTensor&>(lent), stream.is_none() ? kLegacyStream : nb::cast<int64_t>(stream));
  return !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1 ? lend<DLManagedTensorVersioned>(lent, copies)
                                                                      : lend<DLManagedTensor>(lent, copies);
}

nb::tuple dlpack_device(const DeviceTensor& tensor) {
  return nb::make_tuple(static_cast<int>(tensor.ordinal == kCpu ? kDLCPU : kDLCUDA), std::max(tensor.ordinal, 0));
}

}  // namespace keelrt::python
