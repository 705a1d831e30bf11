#include <algorithm>

#include "base/checked.h"
#include "base/scalar_math.h"
#include "ir/build.h"
#include "reference/primitives.h"

namespace keel::reference {
namespace {

// Bools are computed as I32.
Tensor in_registers(const Tensor& x) {
  return x.cast(x.dtype() == DType::Bool ? DType::I32 : register_type(x.dtype()));
}

template <class Function>
void with_register_type(DType dtype, const Function& function) {
  with_storage_type(dtype, [&]<class T>(std::type_identity<T> type) {
    if constexpr (std::is_arithmetic_v<T> && sizeof(T) >= 4 && !std::is_same_v<T, uint32_t>) function(type);
  });
}

}  // namespace

Tensor map(MapOp op, Tensors operands, const Sizes& shape) {
  const bool on_bools = operands.back().dtype() == DType::Bool;
  for (Tensor& operand : operands) operand = broadcast(in_registers(operand), shape);
  const DType dtype = operands.back().dtype();
  Tensor result(is_comparison(op) ? DType::Bool : dtype, shape);
  with_register_type(dtype, [&]<class T>(std::type_identity<T>) {
    const std::span<const T> a = operands[op == MapOp::Select ? 1 : 0].elements<T>();
    const std::span<const T> b = operands.back().elements<T>();
    for (size_t i = 0; i < a.size(); ++i) {
      if (op == MapOp::Select) {
        result.elements<T>()[i] = operands[0].elements<int32_t>()[i] != 0 ? a[i] : b[i];
      } else if (is_comparison(op)) {
        result.elements<uint8_t>()[i] = scalar::compare(op, a[i], b[i]) ? 1 : 0;
      } else {
        result.elements<T>()[i] = on_bools ? scalar::apply(op, a[i] != 0, b[i] != 0) : scalar::apply(op, a[i], b[i]);
      }
    }
  });
  return result;
}

Tensor reduce(const op::Reduce& reduce, const Tensor& x, const Sizes& shape) {
  std::vector<int> order = axis_range(0, static_cast<int>(shape.size()));
  std::ranges::stable_partition(order, [&](int axis) { return !std::ranges::binary_search(reduce.axes, axis); });
  const Tensor wide = is_float(x.dtype()) ? x.cast(DType::F64) : in_registers(x);
  const Tensor rows = view(op::Transpose{order}, wide, permuted(x.shape(), order), {});
  const int64_t length = checked_product(permuted(x.shape(), reduce.axes));
  Tensor result(rows.dtype(), shape);
  with_register_type(rows.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* next = rows.elements<T>().data();
    for (T& total : result.elements<T>()) {
      total = scalar::identity<T>(reduce.op);
      for (int64_t i = 0; i < length; ++i) total = scalar::apply(combiner(reduce.op), total, *next++);
    }
  });
  return result;
}

Tensor cumulative_sum(const Tensor& x) {
  const AroundAxis around(x.shape(), 1);
  Tensor result(x.dtype(), x.shape());
  with_register_type(x.dtype(), [&]<class T>(std::type_identity<T>) {
    const std::span<T> sums = result.elements<T>();
    for (int64_t i = 0; i < x.size(); ++i) {
      const bool is_first = (i / around.inner) % around.length == 0;
      sums[i] = scalar::apply(MapOp::Add, is_first ? T{0} : sums[i - around.inner], x.elements<T>()[i]);
    }
  });
  return result;
}

Tensor scatter(const op::Scatter& scatter, const Tensor& data, const Tensor& rows, const Tensor& updates) {
  const Tensor replacements = in_registers(updates);
  Tensor result(replacements.dtype(), data.shape());
  std::ranges::copy(in_registers(data).bytes(), result.data());
  const int64_t columns = data.shape()[1];
  with_register_type(result.dtype(), [&]<class T>(std::type_identity<T>) {
    for (int64_t i = 0; i < updates.size(); ++i) {
      const int64_t row = rows.elements<int64_t>()[i / columns];
      if (row < 0 || row >= data.shape()[0]) continue;
      T& target = result.elements<T>()[(row * columns) + (i % columns)];
      const T update = replacements.elements<T>()[i];
      target = scatter.combine ? scalar::apply(combiner(*scatter.combine), target, update) : update;
    }
  });
  return result;
}

Tensor matmul(const Tensors& inputs, const Sizes& shape) {
  const std::vector<double> left = inputs[0].reals();
  const std::vector<double> right = inputs[1].reals();
  const int64_t m = shape[shape.size() - 2];
  const int64_t n = shape.back();
  const int64_t k = inputs[0].shape().back();
  Tensor result(DType::F64, shape);
  const std::span<double> sums = result.elements<double>();
  const int64_t rows = inputs[1].shape().size() == 2 ? result.size() / n : m;
  for (int64_t batch = 0; batch < result.size() / (rows * n); ++batch)
    multiply(left.data() + (batch * rows * k), right.data() + (batch * n * k), rows, n, k, &sums[batch * rows * n]);
  return result;
}

}  // namespace keel::reference
