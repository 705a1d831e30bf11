// Tensors of strings, sequences and maps, and how values pass to and from KeelRT's API.
#include <algorithm>

#include "onnxruntime_c/table.h"
#include "onnxruntime_c/types.h"
#include "onnxruntime_c/values.h"

namespace keel::compat {
namespace {

std::vector<std::string>& strings_of(const OrtValue& value) {
  if (!value.strings) refuse(ORT_INVALID_ARGUMENT, "the value is not a tensor of strings");
  return *value.strings;
}

std::string& string_at(const OrtValue& value, size_t index) {
  std::vector<std::string>& strings = strings_of(value);
  if (index >= strings.size()) refuse(ORT_INVALID_ARGUMENT, "there is no string {} among {}", index, strings.size());
  return strings[index];
}

size_t total_length(const OrtValue& value) {
  size_t length = 0;
  for (const std::string& text : strings_of(value)) length += text.size();
  return length;
}

void require_count(const OrtValue& value, size_t count) {
  if (count != strings_of(value).size()) {
    refuse(ORT_INVALID_ARGUMENT, "the tensor has {} strings, not {}", strings_of(value).size(), count);
  }
}

char* room_for(size_t needed, void* buffer, size_t bytes) {
  if (bytes < needed) refuse(ORT_INVALID_ARGUMENT, "the buffer has {} bytes, and {} are needed", bytes, needed);
  return items(static_cast<char*>(buffer), needed).data();
}

// In host memory of its own.
OrtValue deep_copy(const OrtValue& value) {
  OrtValue copy = value.is_numeric() ? allocate_like(value, {}) : value;
  if (value.is_numeric()) copy_elements(value, copy);
  if (value.strings) copy.strings = std::make_shared<std::vector<std::string>>(*value.strings);
  for (OrtValue& part : copy.parts) part = deep_copy(part);
  return copy;
}

const std::vector<OrtValue>& parts_of(const OrtValue& value) {
  if (value.tensor.dtype != KEELRT_SEQUENCE && value.tensor.dtype != KEELRT_MAP) {
    refuse(ORT_INVALID_ARGUMENT, "the value is neither a sequence nor a map");
  }
  return value.parts;
}

OrtValue container(int32_t dtype, std::vector<OrtValue> parts) {
  return {.tensor = {.dtype = dtype, .rank = 1, .shape = {std::ssize(parts)}}, .parts = std::move(parts)};
}

OrtValue make_container(ONNXType kind, std::vector<OrtValue> parts) {
  if (kind == ONNX_TYPE_SEQUENCE) {
    const auto is_alike = [&](const OrtValue& part) { return part.tensor.dtype == parts[0].tensor.dtype; };
    if (!std::ranges::all_of(parts, is_alike)) refuse(ORT_INVALID_ARGUMENT, "a sequence's elements must have one type");
    return container(KEELRT_SEQUENCE, std::move(parts));
  }
  if (kind != ONNX_TYPE_MAP) refuse(ORT_INVALID_ARGUMENT, "only a sequence or a map is made of other values");
  if (parts.size() != 2 || !std::ranges::all_of(parts, &OrtValue::is_tensor) ||
      parts[0].element_count() != parts[1].element_count()) {
    refuse(ORT_INVALID_ARGUMENT, "a map is made of two tensors of one length, the keys and the values");
  }
  for (OrtValue& part : parts) {
    part.tensor.shape[0] = static_cast<int64_t>(part.element_count());
    part.tensor.rank = 1;
  }
  return container(KEELRT_MAP, std::move(parts));
}

void add_strings(Table& table) {
  table.offer<Slot::FillStringTensor>([](OrtValue& value, const char* const* texts, size_t count) {
    require_count(value, count);
    for (size_t i = 0; i < count; ++i) string_at(value, i) = not_null(items(texts, count)[i], "a string");
  });
  table.offer<Slot::FillStringTensorElement>(
      [](OrtValue& value, const std::string& text, size_t index) { string_at(value, index) = text; });
  table.offer<Slot::GetResizedStringTensorElementBuffer>([](OrtValue& value, size_t index, size_t length, char*& out) {
    string_at(value, index).resize(length);
    out = string_at(value, index).data();
  });
  table.offer<Slot::GetStringTensorDataLength>([](const OrtValue& value, size_t& out) { out = total_length(value); });
  table.offer<Slot::GetStringTensorContent>(
      [](const OrtValue& value, void* buffer, size_t bytes, size_t* offsets, size_t count) {
        require_count(value, count);
        char* const start = room_for(total_length(value), buffer, bytes);
        char* end = start;
        for (size_t i = 0; i < count; ++i) {
          items(offsets, count)[i] = end - start;
          end = std::ranges::copy(string_at(value, i), end).out;
        }
      });
  table.offer<Slot::GetStringTensorElementLength>(
      [](const OrtValue& value, size_t index, size_t& out) { out = string_at(value, index).size(); });
  table.offer<Slot::GetStringTensorElement>([](const OrtValue& value, size_t bytes, size_t index, void* buffer) {
    const std::string& text = string_at(value, index);
    std::ranges::copy(text, room_for(text.size(), buffer, bytes));
  });
}

void add_sequences_and_maps(Table& table) {
  table.offer<Slot::CreateValue>([](const OrtValue* const* values, size_t count, ONNXType kind, OrtValue*& out) {
    std::vector<OrtValue> parts;
    for (const OrtValue* value : items(values, count)) parts.push_back(deep_copy(*not_null(value, "a value")));
    out = new OrtValue(make_container(kind, std::move(parts)));
  });
  table.offer<Slot::GetValueCount>([](const OrtValue& value, size_t& out) { out = parts_of(value).size(); });
  table.offer<Slot::GetValue>([](const OrtValue& value, int index, OrtAllocator* /*allocator*/, OrtValue*& out) {
    if (index < 0 || index >= std::ssize(parts_of(value))) {
      refuse(ORT_INVALID_ARGUMENT, "there is no part {} among {}", index, parts_of(value).size());
    }
    out = new OrtValue(deep_copy(value.parts[index]));
  });
}

}  // namespace

OrtValue value_of(const KeelrtTensor& tensor, const std::shared_ptr<void>& owner, const OrtMemoryInfo& memory) {
  if (tensor.dtype == KEELRT_NONE) return {};
  if (kind_of(tensor.dtype) != ONNX_TYPE_TENSOR) {
    std::vector<OrtValue> parts;
    for (const KeelrtTensor& part : std::span(static_cast<const KeelrtTensor*>(tensor.data), tensor.shape[0])) {
      parts.push_back(value_of(part, owner, {}));
    }
    return container(tensor.dtype, std::move(parts));
  }
  OrtValue value = describe_tensor(tensor.dtype, {tensor.shape, static_cast<size_t>(tensor.rank)},
                                   tensor.dtype == KEELRT_STRING ? OrtMemoryInfo() : memory);
  if (value.is_numeric()) {
    value.tensor.data = tensor.data;
    value.tensor.bytes = value.bytes();
    value.owner = owner;
    return value;
  }
  value.strings = std::make_shared<std::vector<std::string>>();
  for (const KeelrtString& text : std::span(static_cast<const KeelrtString*>(tensor.data), value.element_count())) {
    value.strings->emplace_back(text.data, text.size);
  }
  return value;
}

KeelrtTensor Views::of(const OrtValue& value, const char* name) {
  KeelrtTensor view = value.tensor;
  view.name = name;
  const auto point_at = [&view](auto& array) {
    view.data = array.data();
    view.bytes = std::span(array).size_bytes();
  };
  if (value.strings) {
    std::vector<KeelrtString>& strings = strings_.emplace_back();
    for (const std::string& text : *value.strings) strings.push_back({text.data(), text.size()});
    point_at(strings);
  } else if (!value.parts.empty()) {
    std::vector<KeelrtTensor> parts;
    for (const OrtValue& part : value.parts) parts.push_back(of(part, nullptr));
    point_at(parts_.emplace_back(std::move(parts)));
  }
  return view;
}

void add_containers(Table& table) {
  add_strings(table);
  add_sequences_and_maps(table);
}

}  // namespace keel::compat
