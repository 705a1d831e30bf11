// Tensors of numbers, and what every value can be asked. containers.cpp has strings, sequences and maps.
#include "onnxruntime_c/values.h"

#include <algorithm>

#include "base/checked.h"
#include "onnxruntime_c/table.h"
#include "onnxruntime_c/types.h"

size_t OrtValue::element_count() const { return static_cast<size_t>(keel::checked_product(shape())); }

struct OrtEnv;
struct OrtSyncStream;

namespace keel::compat {
namespace {

using Element = ONNXTensorElementDataType;

// ONNX Runtime packs several of these into a byte, and KeelRT does not.
bool is_packed(int32_t dtype) {
  return dtype == KEELRT_UINT4 || dtype == KEELRT_INT4 || dtype == KEELRT_FLOAT4_E2M1FN || dtype == KEELRT_UINT2 ||
         dtype == KEELRT_INT2 || dtype == KEELRT_FLOAT6_E2M3FN || dtype == KEELRT_FLOAT6_E3M2FN;
}

const OrtValue& as_tensor(const OrtValue& value) {
  if (!value.is_tensor()) refuse(ORT_INVALID_ARGUMENT, "the value is not a tensor");
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): the caller owns every OrtValue
}

const OrtValue& as_numbers(const OrtValue& value) {
  if (!value.is_numeric()) refuse(ORT_INVALID_ARGUMENT, "the value is not a tensor of numbers");
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): the caller owns every OrtValue
}

void attach(OrtValue& value, std::shared_ptr<void> memory) {
  value.tensor.data = memory.get();
  value.tensor.bytes = value.bytes();
  value.owner = std::move(memory);
}

OrtValue borrowing(const OrtMemoryInfo& memory, void* data, size_t bytes, std::span<const int64_t> shape,
                   Element dtype) {
  OrtValue value = describe_tensor(dtype, shape, memory);
  if (bytes < as_numbers(value).bytes()) {
    refuse(ORT_INVALID_ARGUMENT, "the tensor needs {} bytes, but its buffer has {}", value.bytes(), bytes);
  }
  if (data == nullptr && value.bytes() != 0) refuse(ORT_INVALID_ARGUMENT, "the tensor's buffer is null");
  value.tensor.data = data;
  value.tensor.bytes = value.bytes();
  return value;
}

OrtTensorTypeAndShapeInfo type_and_shape(const OrtValue& value) {
  return {.dtype = value.tensor.dtype, .shape = {value.shape().begin(), value.shape().end()}};
}

OrtTypeInfo type_of(const OrtValue& value) {
  OrtTypeInfo type{.kind = kind_of(value.tensor.dtype)};
  if (value.is_tensor()) type.tensor = type_and_shape(value);
  OrtTypeInfo element = value.parts.empty() ? OrtTypeInfo{.kind = ONNX_TYPE_TENSOR} : type_of(value.parts.back());
  element.tensor = {.dtype = element.tensor.dtype, .has_shape = false};
  type.sequence.element = type.map.element = std::make_shared<const OrtTypeInfo>(std::move(element));
  if (type.kind == ONNX_TYPE_MAP) type.map.key_dtype = value.parts.front().tensor.dtype;
  return type;
}

void* element_at(const OrtValue& value, std::span<const int64_t> place) {
  const std::span shape = as_numbers(value).shape();
  if (!std::ranges::equal(place, shape, [](int64_t index, int64_t size) { return index >= 0 && index < size; })) {
    refuse(ORT_INVALID_ARGUMENT, "the place [{}] is not within the shape [{}]", joined(place, ", "),
           joined(shape, ", "));
  }
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = (offset * shape[axis]) + place[axis];
  return static_cast<char*>(value.tensor.data) + (offset * keelrt_dtype_size(value.tensor.dtype));
}

void add_value_creation(Table& table) {
  table.offer<Slot::CreateTensorAsOrtValue>(
      [](OrtAllocator& allocator, const int64_t* shape, size_t rank, Element dtype, OrtValue*& out) {
        OrtValue value = describe_tensor(dtype, items(shape, rank), memory_of(allocator));
        if (value.is_numeric()) {
          attach(value, allocate(allocator, value.bytes()));
        } else {
          value.strings = std::make_shared<std::vector<std::string>>(value.element_count());
        }
        out = new OrtValue(std::move(value));
      });
  table.offer<Slot::CreateTensorWithDataAsOrtValue>(
      [](const OrtMemoryInfo& memory, void* data, size_t bytes, const int64_t* shape, size_t rank, Element dtype,
         OrtValue*& out) { out = new OrtValue(borrowing(memory, data, bytes, items(shape, rank), dtype)); });
  table.offer<Slot::CreateTensorWithDataAndDeleterAsOrtValue>([](OrtAllocator& deleter, void* data, size_t bytes,
                                                                 const int64_t* shape, size_t rank, Element dtype,
                                                                 OrtValue*& out) {
    OrtValue value = borrowing(memory_of(deleter), data, bytes, items(shape, rank), dtype);
    value.owner = {data, [&deleter](void* memory) { deleter.Free(&deleter, memory); }};
    out = new OrtValue(std::move(value));
  });
  table.offer_release<Slot::ReleaseValue, OrtValue>();
}

void add_questions(Table& table) {
  table.offer<Slot::IsTensor>([](const OrtValue& value, int& out) { out = value.is_tensor(); });
  table.offer<Slot::IsSparseTensor>([](const OrtValue& /*value*/, int& out) { out = 0; });
  table.offer<Slot::HasValue>([](const OrtValue& value, int& out) { out = value.has_value(); });
  table.offer<Slot::GetValueType>([](const OrtValue& value, ONNXType& out) { out = kind_of(value.tensor.dtype); });
  table.offer<Slot::GetTypeInfo>([](const OrtValue& value, OrtTypeInfo*& out) {
    out = value.has_value() ? new OrtTypeInfo(type_of(value)) : nullptr;
  });
  table.offer<Slot::GetTensorTypeAndShape>([](const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
    out = new OrtTensorTypeAndShapeInfo(type_and_shape(as_tensor(value)));
  });
  table.offer<Slot::GetTensorElementTypeAndShapeDataReference>(
      [](const OrtValue& value, Element& dtype, const int64_t*& shape, size_t& rank) {
        dtype = static_cast<Element>(as_tensor(value).tensor.dtype);
        rank = value.shape().size();
        shape = rank != 0 ? value.shape().data() : nullptr;
      });
  table.offer<Slot::GetTensorMemoryInfo>(
      [](const OrtValue& value, const OrtMemoryInfo*& out) { out = &as_tensor(value).memory; });
  table.offer<Slot::GetTensorSizeInBytes>([](const OrtValue& value, size_t& out) { out = as_numbers(value).bytes(); });
}

void add_elements(Table& table) {
  table.offer<Slot::GetTensorMutableData>([](OrtValue& value, void*& out) { out = as_numbers(value).tensor.data; });
  table.offer<Slot::GetTensorData>(
      [](const OrtValue& value, const void*& out) { out = as_numbers(value).tensor.data; });
  table.offer<Slot::TensorAt>([](OrtValue& value, const int64_t* place, size_t rank, void*& out) {
    out = element_at(value, items(place, rank));
  });
  table.offer<Slot::CopyTensors>(
      [](const OrtEnv& /*env*/, const OrtValue* const* from, OrtValue* const* to, OrtSyncStream*, size_t count) {
        for (size_t i = 0; i < count; ++i) {
          copy_elements(*not_null(items(from, count)[i], "a source"), *not_null(items(to, count)[i], "a target"));
        }
      });
}

}  // namespace

OrtValue describe_tensor(int32_t dtype, std::span<const int64_t> shape, const OrtMemoryInfo& memory) {
  OrtValue value{.tensor = {.dtype = dtype, .location = memory.is_on_gpu() ? KEELRT_DEVICE : KEELRT_HOST},
                 .memory = memory};
  if (!value.is_tensor() || is_packed(dtype)) {
    refuse(ORT_NOT_IMPLEMENTED, "KeelRT passes no tensors of element type {} through this API", dtype);
  }
  if (shape.size() > KEELRT_MAX_RANK) {
    refuse(ORT_NOT_IMPLEMENTED, "a tensor has {} axes, and KeelRT takes at most {}", shape.size(), KEELRT_MAX_RANK);
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    refuse(ORT_INVALID_ARGUMENT, "the shape [{}] has a negative size", joined(shape, ", "));
  }
  if (dtype == KEELRT_STRING && memory.is_on_gpu()) refuse(ORT_INVALID_ARGUMENT, "strings must be in host memory");
  // No count of its bytes can overflow after this.
  checked_mul(checked_product(shape), sizeof(std::string));
  value.tensor.rank = static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, std::begin(value.tensor.shape));
  return value;
}

OrtValue allocate_like(const OrtValue& like, const OrtMemoryInfo& memory) {
  OrtValue value = describe_tensor(like.tensor.dtype, like.shape(), memory);
  attach(value, allocate(memory, value.bytes()));
  return value;
}

void copy_elements(const OrtValue& from, const OrtValue& to) {
  if (as_numbers(from).tensor.dtype != to.tensor.dtype || from.bytes() != to.bytes()) {
    refuse(ORT_INVALID_ARGUMENT, "the tensors of a copy must have one type and size");
  }
  if (!from.memory.is_on_gpu() && !to.memory.is_on_gpu()) {
    std::copy_n(static_cast<const char*>(from.tensor.data), from.bytes(), static_cast<char*>(to.tensor.data));
    return;
  }
  if (from.memory.is_on_gpu() && to.memory.is_on_gpu() && from.memory.id != to.memory.id) {
    refuse(ORT_NOT_IMPLEMENTED, "KeelRT does not copy from one GPU to another");
  }
  KeelrtTensor target = to.tensor;
  check(keelrt_device_copy(open_device(from.memory.is_on_gpu() ? from.memory : to.memory), &from.tensor, &target));
}

void add_values(Table& table) {
  add_value_creation(table);
  add_questions(table);
  add_elements(table);
}

}  // namespace keel::compat
