// The types of inputs, outputs and values, as callers ask about them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "keelrt/values.h"
#include "onnxruntime_c/abi.h"

struct OrtTypeInfo;

struct OrtTensorTypeAndShapeInfo {
  int32_t dtype = 0;
  bool has_shape = true;
  std::vector<int64_t> shape;
  std::vector<std::string> dim_names;  // may be shorter than the shape
};

struct OrtSequenceTypeInfo {
  std::shared_ptr<const OrtTypeInfo> element;
};

struct OrtOptionalTypeInfo {
  std::shared_ptr<const OrtTypeInfo> element;
};

struct OrtMapTypeInfo {
  int32_t key_dtype = 0;
  std::shared_ptr<const OrtTypeInfo> element;
};

// Only the member that `kind` names is in use.
struct OrtTypeInfo {
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  OrtTensorTypeAndShapeInfo tensor;
  OrtSequenceTypeInfo sequence;
  OrtOptionalTypeInfo optional;
  OrtMapTypeInfo map;
};

namespace keel::compat {

ONNXType kind_of(int32_t dtype);

// `type` is null for what can only be a tensor.
OrtTypeInfo declared_type(const KeelrtTensorInfo& info, const KeelrtValueType* type);

}  // namespace keel::compat
