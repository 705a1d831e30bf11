#include "tools/kserve/inference.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>

#include "base/text.h"
#include "keelrt/values.h"

namespace keelrt::server {
namespace {

static_assert(kMostAxes == KEELRT_MAX_RANK);

constexpr std::array<Datatype, 14> kDatatypes{{
    {"BOOL", KEELRT_BOOL, 1},
    {"UINT8", KEELRT_UINT8, 2},
    {"UINT16", KEELRT_UINT16, 3},
    {"UINT32", KEELRT_UINT32, 4},
    {"UINT64", KEELRT_UINT64, 5},
    {"INT8", KEELRT_INT8, 6},
    {"INT16", KEELRT_INT16, 7},
    {"INT32", KEELRT_INT32, 8},
    {"INT64", KEELRT_INT64, 9},
    {"FP16", KEELRT_FLOAT16, 10},
    {"FP32", KEELRT_FLOAT32, 11},
    {"FP64", KEELRT_FLOAT64, 12},
    {"BYTES", KEELRT_STRING, 13},
    {"BF16", KEELRT_BFLOAT16, 14},
}};

template <class T>
T value_as(std::string_view key, const Parameter& value) {
  if (const T* found = std::get_if<T>(&value)) return *found;
  reject("the parameter \"{}\" must be {}", key,
         std::is_same_v<T, bool>       ? "true or false"
         : std::is_same_v<T, uint64_t> ? "a whole number, 0 or more"
                                       : "a string");
}

void set_shared(std::optional<SharedPart>& shared, std::string_view key, const Parameter& value) {
  const auto part = [&]() -> SharedPart& { return shared ? *shared : shared.emplace(); };
  if (key == "shared_memory_region") part().region = value_as<std::string_view>(key, value);
  if (key == "shared_memory_offset") part().offset = value_as<uint64_t>(key, value);
  if (key == "shared_memory_byte_size") part().bytes = value_as<uint64_t>(key, value);
}

}  // namespace

std::span<const Datatype> datatypes() { return kDatatypes; }

const Datatype& datatype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDatatypes, name, &Datatype::name);
  if (found != kDatatypes.end()) return *found;
  for (const Datatype& type : kDatatypes) {
    if (keel::lower_case(type.name) == keel::lower_case(name)) return type;
  }
  reject("the datatype \"{}\" is unknown; use one of {}", name,
         joined(kDatatypes | std::views::transform(&Datatype::name), ", "));
}

void set_parameter(InferRequest& request, std::string_view key, const Parameter& value) {
  if (key == "binary_data_output") request.binary_outputs = value_as<bool>(key, value);
  if (key == "priority") request.priority = value_as<uint64_t>(key, value);
  if (key == "timeout") request.timeout_microseconds = value_as<uint64_t>(key, value);
}

void set_parameter(Input& input, std::string_view key, const Parameter& value) {
  if (key == "binary_data_size") input.binary_bytes = value_as<uint64_t>(key, value);
  set_shared(input.shared, key, value);
}

void set_parameter(WantedOutput& output, std::string_view key, const Parameter& value) {
  if (key == "binary_data") output.binary = value_as<bool>(key, value);
  if (key == "classification") output.classes = value_as<uint64_t>(key, value);
  set_shared(output.shared, key, value);
}

size_t element_count(std::span<const int64_t> shape) {
  // Far more than any memory holds, and safe to multiply by an element's size or a batch's.
  constexpr int64_t kMostElements = int64_t{1} << 40;
  if (shape.size() > kMostAxes) reject("a shape has {} axes; the limit is {}", shape.size(), kMostAxes);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) reject("the shape {} has a negative size", shape_text(shape));
    if (size > kMostElements / count) reject("the shape {} is too large", shape_text(shape));
    count *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text = "[";
  for (const int64_t size : shape) text.append(text.size() > 1 ? "," : "").append(std::to_string(size));
  return text + ']';
}

void append_element(std::string& contents, std::string_view element) {
  const auto size = static_cast<uint32_t>(element.size());
  contents.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(element);
}

std::vector<std::string_view> split_elements(std::string_view contents, size_t count) {
  std::vector<std::string_view> elements;
  while (elements.size() < count) {
    uint32_t size = 0;
    if (contents.size() >= sizeof(size)) std::memcpy(&size, contents.data(), sizeof(size));
    if (contents.size() < sizeof(size) + size)
      reject("the BYTES data ends within element {} of {}", elements.size() + 1, count);
    elements.push_back(contents.substr(sizeof(size), size));
    contents.remove_prefix(sizeof(size) + size);
  }
  if (!contents.empty()) reject("the BYTES data has {} bytes after its {} elements", contents.size(), count);
  return elements;
}

}  // namespace keelrt::server
