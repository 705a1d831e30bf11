// A dense row-major tensor in host memory. Copies share their elements.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "os/mapped_file.h"

namespace keel {

class Tensor {
 public:
  Tensor() = default;
  // Uninitialised.
  Tensor(DType dtype, std::vector<int64_t> shape);
  // Over existing bytes, which need not be aligned.
  Tensor(DType dtype, std::vector<int64_t> shape, SharedBytes data);

  // T is the type that stores `dtype`.
  template <class T>
  static Tensor of(DType dtype, std::vector<int64_t> shape, const std::vector<T>& values) {
    Tensor tensor(dtype, std::move(shape));
    std::ranges::copy(values, tensor.elements<T>().begin());
    return tensor;
  }

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const std::vector<int64_t>& shape() const { return shape_; }
  [[nodiscard]] int64_t size() const { return std::ssize(data_.bytes) / size_of(dtype_); }
  [[nodiscard]] std::string_view bytes() const { return data_.bytes; }
  [[nodiscard]] const SharedBytes& storage() const { return data_; }

  // Only for a tensor that this class allocated or that in_memory() returned; written only by whoever made it.
  [[nodiscard]] char* data() const { return const_cast<char*>(data_.bytes.data()); }
  template <class T>
  [[nodiscard]] std::span<T> elements() const {
    return {reinterpret_cast<T*>(data()), data_.bytes.size() / sizeof(T)};
  }

  [[nodiscard]] Tensor reshaped(std::vector<int64_t> shape) const { return {dtype_, std::move(shape), data_}; }
  // The same elements, aligned and outside any file mapping, whose pages it leaves non-resident.
  [[nodiscard]] Tensor in_memory() const;
  // As scalar::convert defines it.
  [[nodiscard]] Tensor cast(DType to) const;

  [[nodiscard]] std::vector<int64_t> integers() const;
  [[nodiscard]] std::vector<double> reals() const;

 private:
  DType dtype_ = DType::F32;
  std::vector<int64_t> shape_;
  SharedBytes data_;
};

}  // namespace keel
