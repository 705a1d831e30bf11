// What a custom operator sees of its node, and of one call.
#pragma once

#include <optional>

#include "onnxruntime_c/custom_ops.h"
#include "onnxruntime_c/values.h"

struct OrtKernelInfo {
  const keel::compat::CustomOps::Overloads* overloads = nullptr;
  const KeelrtNode* node = nullptr;
  int since_version = 1;
};

struct OrtKernelContext {
  OrtKernelContext(const OrtKernelInfo& its_info, KeelrtCall* its_call, std::span<const KeelrtTensor> given);

  // Null past the last. A second request gives the same value.
  OrtValue* output(size_t index, std::span<const int64_t> shape);
  // After the kernel has filled them in.
  void deliver_strings() const;

  const OrtKernelInfo& info;
  KeelrtCall* call;
  std::vector<OrtValue> inputs, outputs;
  mutable std::vector<std::shared_ptr<void>> scratch;
};
