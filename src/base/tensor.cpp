#include "base/tensor.h"

#include "base/checked.h"
#include "base/scalar_math.h"
#include "os/memory.h"

namespace keel {
namespace {

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class T>
auto widened(T value) {
  return static_cast<std::conditional_t<kIsHalf<T>, float, T>>(value);
}

// A float reaches an integer type narrower than a register by saturating to the register and then wrapping, as it
// does in a loop program.
template <class To, class From>
To converted(From value) {
  if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && sizeof(To) < 4) {
    return static_cast<To>(scalar::convert<int32_t>(value));
  } else if constexpr (std::is_same_v<To, uint32_t>) {
    return static_cast<To>(scalar::convert<int64_t>(value));
  } else {
    return scalar::convert<To>(value);
  }
}

template <class T>
std::vector<T> as_vector(const Tensor& tensor, DType dtype) {
  if (tensor.size() == 0) return {};  // a default-constructed one has a scalar's shape, but no element
  const Tensor typed = tensor.cast(dtype);
  return {typed.elements<T>().begin(), typed.elements<T>().end()};
}

}  // namespace

Tensor::Tensor(DType dtype, std::vector<int64_t> shape) : dtype_(dtype), shape_(std::move(shape)) {
  const int64_t bytes = checked_mul(checked_product(shape_), size_of(dtype));
  data_.owner = os::allocate(bytes);
  data_.bytes = {static_cast<const char*>(data_.owner.get()), static_cast<size_t>(bytes)};
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, SharedBytes data)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {
  ensure(checked_mul(checked_product(shape_), size_of(dtype)) == std::ssize(data_.bytes), "a tensor's size is wrong");
}

Tensor Tensor::in_memory() const {
  if (data_.file == nullptr && reinterpret_cast<uintptr_t>(data()) % size_of(dtype_) == 0) return *this;
  Tensor copy(dtype_, shape_);
  // In pieces, so that a large tensor is never resident twice.
  constexpr size_t kPiece = size_t{4} << 20;
  for (size_t start = 0; start < bytes().size(); start += kPiece) {
    const std::string_view piece = bytes().substr(start, kPiece);
    std::ranges::copy(piece, copy.data() + start);
    if (data_.file != nullptr) os::evict_mapped(piece);
  }
  return copy;
}

Tensor Tensor::cast(DType to) const {
  Tensor source = in_memory();
  if (to == dtype_) return source;
  Tensor result(to, shape_);
  with_storage_type(dtype_, [&]<class From>(std::type_identity<From>) {
    const std::span<const From> from = source.elements<From>();
    with_storage_type(to, [&]<class To>(std::type_identity<To>) {
      if (to == DType::Bool || dtype_ == DType::Bool) {
        std::ranges::transform(from, result.elements<To>().begin(),
                               [](From value) { return converted<To>(widened(value) != 0 ? 1 : 0); });
      } else {
        std::ranges::transform(from, result.elements<To>().begin(),
                               [](From value) { return converted<To>(widened(value)); });
      }
    });
  });
  return result;
}

std::vector<int64_t> Tensor::integers() const { return as_vector<int64_t>(*this, DType::I64); }

std::vector<double> Tensor::reals() const { return as_vector<double>(*this, DType::F64); }

}  // namespace keel
