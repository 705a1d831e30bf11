// Tensors, sequences and maps. A copy of a value shares its memory.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "keelrt/values.h"
#include "onnxruntime_c/memory.h"

struct OrtValue {
  KeelrtTensor tensor{.dtype = KEELRT_NONE};  // has no name or owner; only a tensor of numbers has data
  OrtMemoryInfo memory;
  std::shared_ptr<void> owner;  // null for the caller's memory
  std::shared_ptr<std::vector<std::string>> strings;
  std::vector<OrtValue> parts;  // a sequence's elements, or a map's keys and values

  [[nodiscard]] std::span<const int64_t> shape() const { return {tensor.shape, static_cast<size_t>(tensor.rank)}; }
  [[nodiscard]] bool has_value() const { return tensor.dtype != KEELRT_NONE; }
  [[nodiscard]] bool is_numeric() const { return keelrt_dtype_size(tensor.dtype) != 0; }
  [[nodiscard]] bool is_tensor() const { return is_numeric() || tensor.dtype == KEELRT_STRING; }
  // Of a tensor.
  [[nodiscard]] size_t element_count() const;
  [[nodiscard]] size_t bytes() const { return element_count() * keelrt_dtype_size(tensor.dtype); }
};

namespace keel::compat {

// A tensor without memory.
OrtValue describe_tensor(int32_t dtype, std::span<const int64_t> shape, const OrtMemoryInfo& memory);

// A tensor of numbers with the type and shape of `like`, in new memory that is not initialised.
OrtValue allocate_like(const OrtValue& like, const OrtMemoryInfo& memory);

// Between tensors of numbers of one type and size, on any devices.
void copy_elements(const OrtValue& from, const OrtValue& to);

// The value of an output that the library allocated, which `owner` holds.
OrtValue value_of(const KeelrtTensor& tensor, const std::shared_ptr<void>& owner, const OrtMemoryInfo& memory);

// Values as KeelRT's API takes them. They point into the values and into this object.
class Views {
 public:
  KeelrtTensor of(const OrtValue& value, const char* name);

 private:
  std::vector<std::vector<KeelrtString>> strings_;
  std::vector<std::vector<KeelrtTensor>> parts_;
};

}  // namespace keel::compat
