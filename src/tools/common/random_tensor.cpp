#include "tools/common/random_tensor.h"

#include <functional>
#include <optional>
#include <random>

#include "tools/common/axis_roles.h"
#include "tools/common/text.h"

namespace keelrt::tools {
namespace {

// Nearly every embedding table has this many rows.
constexpr int kTokenCount = 100;

// The value of an input that is a setting or a length, and no data.
std::optional<int64_t> conventional_value(const TensorInfo& input, const Shape& shape, const RunSizes& sizes) {
  const std::string name = lower_case(input.name);
  const auto named = [&](std::initializer_list<std::string_view> parts) { return name_holds(name, parts); };
  if (named({"mask"})) return 1;
  if (named({"use_cache"})) return sizes.past > 0 ? 1 : 0;
  if (!is_float(input.dtype) && (named({"token_type", "segment", "speaker"}) || name == "sid")) return 0;
  const bool is_few = shape.size() <= 1 || (shape.size() == 2 && shape[1] <= 2);
  if (!is_few) return std::nullopt;
  if (name == "sr" || named({"sample_rate", "sampling_rate"})) return 16000;
  if (named({"scale", "speed", "temperature", "logits_to_keep"})) return 1;
  if (input.dtype != DType::Int64 && input.dtype != DType::Int32) return std::nullopt;
  if (named({"seqlens_k"})) return sizes.past + sizes.length - 1;
  if (named({"total_seq"})) return sizes.past + sizes.length;
  if (named({"past_seq"})) return sizes.past;
  if (named({"length"}) || name.ends_with("_len") || name.ends_with("_lens")) return sizes.length;
  return std::nullopt;
}

// Returns a function that gives each element in turn.
std::function<float()> value_source(const TensorInfo& input, const Shape& shape, const RunSizes& sizes,
                                    std::mt19937_64& random) {
  const auto between = [&](int low, int high) {
    return [&random, values = std::uniform_int_distribution(low, high)]() mutable -> float { return values(random); };
  };
  if (const std::optional<int64_t> value = conventional_value(input, shape, sizes))
    return [same = static_cast<float>(*value)] { return same; };
  if (!shape.empty() && shape.back() == 2 &&
      name_holds(input.name, {"im_shape", "image_shape", "im_size", "image_size", "target_size"}))
    return [sizes, index = 0]() mutable -> float { return (index ^= 1) != 0 ? sizes.height : sizes.width; };
  if (is_float(input.dtype))
    return [&random, values = std::normal_distribution<float>()]() mutable { return values(random); };
  if (input.dtype == DType::Bool) return between(0, 1);
  if (input.dtype == DType::UInt8) return between(0, 255);
  if (input.dtype == DType::Int8) return between(-128, 127);
  if (name_holds(input.name, {"position"})) {
    return [first = sizes.past, length = shape.empty() ? 1 : shape.back(), index = int64_t{0}]() mutable -> float {
      return first + (index++ % length);
    };
  }
  return between(0, kTokenCount - 1);
}

}  // namespace

HostTensor random_tensor(const TensorInfo& input, const Shape& shape, uint64_t seed, const RunSizes& sizes) {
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
  const std::function<float()> next = value_source(input, shape, sizes, random);
  with_elements(tensor.view(), [&]<class T>(std::span<T> elements) {
    for (T& element : elements) element = static_cast<T>(next());
  });
  return tensor;
}

}  // namespace keelrt::tools
