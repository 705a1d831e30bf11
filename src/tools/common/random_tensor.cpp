#include "tools/common/random_tensor.h"

#include <functional>
#include <random>

#include "tools/common/text.h"

namespace keelrt::tools {
namespace {

// Nearly every embedding table has this many rows.
constexpr int kTokenCount = 100;

// Returns a function that gives each element in turn.
std::function<float()> value_source(const TensorInfo& input, const Shape& shape, std::mt19937_64& random) {
  const std::string name = lower_case(input.name);
  const auto named = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  const auto between = [&](int low, int high) {
    return [&random, values = std::uniform_int_distribution(low, high)]() mutable -> float { return values(random); };
  };

  if (named("mask")) return between(1, 1);
  if (keel::is_float(static_cast<keel::DType>(input.dtype))) {
    return [&random, values = std::normal_distribution<float>()]() mutable { return values(random); };
  }
  if (input.dtype == DType::Bool) return between(0, 1);
  if (input.dtype == DType::UInt8) return between(0, 255);
  if (input.dtype == DType::Int8) return between(-128, 127);
  if (named("token_type") || named("segment")) return between(0, 0);
  if (named("position") && !shape.empty()) {
    return [length = shape.back(), index = int64_t{0}]() mutable -> float { return index++ % length; };
  }
  return between(0, kTokenCount - 1);
}

}  // namespace

HostTensor random_tensor(const TensorInfo& input, const Shape& shape, uint64_t seed) {
  if (input.dtype == kOptional) return {input.name, kNone};
  if (input.dtype == kString) reject("it holds strings, so give it with --input");
  if (!holds_numbers(input.dtype)) reject("it is a sequence or a map, which only the library's APIs can pass");
  HostTensor tensor{input.name, input.dtype, shape};
  const size_t bytes = byte_count(input.dtype, shape);
  try {
    tensor.data.resize(bytes);
  } catch (const std::bad_alloc&) {
    reject("there is not enough memory for its {} bytes", bytes);
  }
  std::mt19937_64 random(seed ^ std::hash<std::string>()(input.name));
  const std::function<float()> next = value_source(input, shape, random);
  with_elements(tensor.view(), [&]<class T>(std::span<T> elements) {
    for (T& element : elements) element = static_cast<T>(next());
  });
  return tensor;
}

}  // namespace keelrt::tools
