// Strings, sequences, maps and optionals for the C++ API; values.h documents the behaviour. Each is a TensorView to
// Engine::run, and a Tensor when it comes back.
#pragma once

#include "keelrt/keelrt.hpp"
#include "keelrt/values.h"

namespace keelrt {

inline constexpr auto kString = static_cast<DType>(KEELRT_STRING);
inline constexpr auto kSequence = static_cast<DType>(KEELRT_SEQUENCE);
inline constexpr auto kMap = static_cast<DType>(KEELRT_MAP);
inline constexpr auto kOptional = static_cast<DType>(KEELRT_OPTIONAL);
inline constexpr auto kNone = static_cast<DType>(KEELRT_NONE);

inline bool holds_numbers(DType dtype) { return dtype != kString && dtype < kSequence; }

// An input that is not a tensor of numbers. It holds its strings and its list of parts, but not the numbers that those
// parts point at. It converts to a view by slicing, and copies share what they hold.
class Value : public TensorView {
 public:
  // Any tensor of numbers, as a part of a sequence or a map.
  Value(const TensorView& tensor) : TensorView(tensor) {}

  static Value strings(const char* name, std::vector<std::string> texts, List<int64_t> shape) {
    const auto held = std::make_shared<std::pair<std::vector<std::string>, std::vector<KeelrtString>>>();
    held->first = std::move(texts);
    for (const std::string& text : held->first) held->second.push_back({text.data(), text.size()});
    return {{name, kString, shape, held->second.data(), std::span(held->second).size_bytes()}, held};
  }

  static Value sequence(const char* name, std::vector<Value> items) { return list(name, kSequence, std::move(items)); }
  // Two vectors of one length.
  static Value map(const char* name, Value keys, Value values) {
    return list(name, kMap, {std::move(keys), std::move(values)});
  }
  static Value none(const char* name) { return TensorView(name, kNone, {}, nullptr, 0); }

 private:
  Value(const TensorView& view, std::shared_ptr<const void> held) : TensorView(view), held_(std::move(held)) {}

  static Value list(const char* name, DType dtype, std::vector<Value> items) {
    const auto held = std::make_shared<std::pair<std::vector<Value>, std::vector<TensorView>>>();
    held->first = std::move(items);
    held->second.assign(held->first.begin(), held->first.end());
    const std::span<const TensorView> views = held->second;
    return {{name, dtype, {std::ssize(views)}, views.data(), views.size_bytes()}, held};
  }

  std::shared_ptr<const void> held_;
};

// The elements of a tensor of strings. They live as long as it does.
inline std::vector<std::string_view> strings_of(const TensorView& tensor) {
  if (tensor.dtype() != kString || tensor.size() > tensor.raw().bytes / sizeof(KeelrtString))
    throw Error(KEELRT_INVALID_ARGUMENT, "\"" + std::string(tensor.name()) + "\" is not a tensor of strings");
  std::vector<std::string_view> texts;
  for (const KeelrtString& text : std::span(static_cast<const KeelrtString*>(tensor.data()), tensor.size()))
    texts.emplace_back(text.data, text.size);
  return texts;
}

// The items of a sequence, or the keys and the values of a map. They live as long as it does.
inline std::span<const TensorView> parts_of(const TensorView& value) {
  if (value.dtype() != kSequence && value.dtype() != kMap)
    throw Error(KEELRT_INVALID_ARGUMENT, "\"" + std::string(value.name()) + "\" is not a sequence or a map");
  return {static_cast<const TensorView*>(value.data()), value.size()};
}

// Null past the last.
inline const KeelrtValueType* input_type(const Engine& engine, size_t index) {
  return keelrt_engine_input_type(engine.raw(), index);
}
inline const KeelrtValueType* output_type(const Engine& engine, size_t index) {
  return keelrt_engine_output_type(engine.raw(), index);
}

}  // namespace keelrt
