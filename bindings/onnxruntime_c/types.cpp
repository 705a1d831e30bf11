#include "onnxruntime_c/types.h"

#include <algorithm>

#include "base/checked.h"
#include "onnxruntime_c/table.h"

namespace keel::compat {
namespace {

using Shaped = OrtTensorTypeAndShapeInfo;

void add_tensor_types(Table& table) {
  table.offer_create<Slot::CreateTensorTypeAndShapeInfo, Shaped>();
  table.offer_release<Slot::ReleaseTensorTypeAndShapeInfo, Shaped>();
  table.offer<Slot::SetTensorElementType>([](Shaped& info, ONNXTensorElementDataType dtype) { info.dtype = dtype; });
  table.offer<Slot::SetDimensions>([](Shaped& info, const int64_t* sizes, size_t rank) {
    const std::span shape = items(sizes, rank);
    info.shape.assign(shape.begin(), shape.end());
    info.has_shape = true;
  });
  table.offer<Slot::SetSymbolicDimensions>([](Shaped& info, const char** names, size_t rank) {
    info.dim_names.clear();
    for (const char* name : items(names, rank)) info.dim_names.emplace_back(not_null(name, "a name"));
  });
  table.offer<Slot::GetTensorElementType>([](const Shaped& info, ONNXTensorElementDataType& out) {
    out = static_cast<ONNXTensorElementDataType>(info.dtype);
  });
  table.offer_plain<Slot::TensorTypeAndShape_HasShape>(
      [](const Shaped* info) { return info != nullptr && info->has_shape; });
  table.offer<Slot::GetDimensionsCount>([](const Shaped& info, size_t& out) { out = info.shape.size(); });
  table.offer<Slot::GetDimensions>([](const Shaped& info, int64_t* sizes, size_t room) {
    const std::span out = items(sizes, std::min(room, info.shape.size()));
    std::copy_n(info.shape.begin(), out.size(), out.begin());
  });
  table.offer<Slot::GetSymbolicDimensions>([](const Shaped& info, const char** names, size_t room) {
    const std::span out = items(names, std::min(room, info.shape.size()));
    for (size_t axis = 0; axis < out.size(); ++axis) {
      out[axis] = axis < info.dim_names.size() ? info.dim_names[axis].c_str() : "";
    }
  });
  table.offer<Slot::GetTensorShapeElementCount>([](const Shaped& info, size_t& out) {
    const bool is_dynamic = std::ranges::any_of(info.shape, [](int64_t size) { return size < 0; });
    out = static_cast<size_t>(is_dynamic ? -1 : checked_product(info.shape));
  });
}

void add_kinds(Table& table) {
  table.offer_release<Slot::ReleaseTypeInfo, OrtTypeInfo>();
  table.offer<Slot::GetOnnxTypeFromTypeInfo>([](const OrtTypeInfo& type, ONNXType& out) { out = type.kind; });
  table.offer<Slot::CastTypeInfoToTensorInfo>([](const OrtTypeInfo& type, const Shaped*& out) {
    out = type.kind == ONNX_TYPE_TENSOR ? &type.tensor : nullptr;
  });
  table.offer<Slot::CastTypeInfoToSequenceTypeInfo>([](const OrtTypeInfo& type, const OrtSequenceTypeInfo*& out) {
    out = type.kind == ONNX_TYPE_SEQUENCE ? &type.sequence : nullptr;
  });
  table.offer<Slot::CastTypeInfoToOptionalTypeInfo>([](const OrtTypeInfo& type, const OrtOptionalTypeInfo*& out) {
    out = type.kind == ONNX_TYPE_OPTIONAL ? &type.optional : nullptr;
  });
  table.offer<Slot::CastTypeInfoToMapTypeInfo>([](const OrtTypeInfo& type, const OrtMapTypeInfo*& out) {
    out = type.kind == ONNX_TYPE_MAP ? &type.map : nullptr;
  });
  table.offer<Slot::GetSequenceElementType>(
      [](const OrtSequenceTypeInfo& type, OrtTypeInfo*& out) { out = new OrtTypeInfo(*type.element); });
  table.offer<Slot::GetOptionalContainedTypeInfo>(
      [](const OrtOptionalTypeInfo& type, OrtTypeInfo*& out) { out = new OrtTypeInfo(*type.element); });
  table.offer<Slot::GetMapValueType>(
      [](const OrtMapTypeInfo& type, OrtTypeInfo*& out) { out = new OrtTypeInfo(*type.element); });
  table.offer<Slot::GetMapKeyType>([](const OrtMapTypeInfo& type, ONNXTensorElementDataType& out) {
    out = static_cast<ONNXTensorElementDataType>(type.key_dtype);
  });
}

}  // namespace

ONNXType kind_of(int32_t dtype) {
  switch (dtype) {
    case KEELRT_SEQUENCE: return ONNX_TYPE_SEQUENCE;
    case KEELRT_MAP: return ONNX_TYPE_MAP;
    case KEELRT_OPTIONAL: return ONNX_TYPE_OPTIONAL;
    case KEELRT_NONE: return ONNX_TYPE_UNKNOWN;
    default: return ONNX_TYPE_TENSOR;
  }
}

OrtTypeInfo declared_type(const KeelrtTensorInfo& info, const KeelrtValueType* type) {
  const int32_t dtype = type != nullptr && type->dtype != 0 ? type->dtype : info.dtype;
  OrtTypeInfo result{.kind = kind_of(dtype)};
  if (result.kind == ONNX_TYPE_TENSOR) {
    const int rank = std::max(info.rank, 0);
    result.tensor = {dtype, info.rank >= 0, {info.shape, info.shape + rank}, {info.dim_names, info.dim_names + rank}};
    for (int axis = 0; axis < rank; ++axis) {
      if (info.shape[axis] >= 0) result.tensor.dim_names[axis].clear();
    }
  } else if (type != nullptr && type->element != nullptr) {
    const auto element = std::make_shared<const OrtTypeInfo>(declared_type(info, type->element));
    result.sequence = {element};
    result.optional = {element};
    result.map = {type->key_dtype, element};
  }
  return result;
}

void add_types(Table& table) {
  add_tensor_types(table);
  add_kinds(table);
}

}  // namespace keel::compat
