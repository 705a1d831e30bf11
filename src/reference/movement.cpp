#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "ir/view.h"
#include "reference/primitives.h"

namespace keel::reference {
namespace {

Shape symbolic(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

// Weights pass through here when they are laid out for a kernel, so the last two axes are copied in blocks.
template <class T>
void copy_strided(const T* from, std::span<const int64_t> shape, std::span<const int64_t> strides, T* to) {
  if (shape.size() > 2) {
    const int64_t step = checked_product(shape.subspan(1));
    for (int64_t i = 0; i < shape[0]; ++i) {
      copy_strided(from + (i * strides[0]), shape.subspan(1), strides.subspan(1), to + (i * step));
    }
    return;
  }
  const int64_t block = strides[1] > 1 ? 32 : shape[1];
  for (int64_t first = 0; first < shape[1]; first += block) {
    const int64_t last = std::min(first + block, shape[1]);
    for (int64_t i = 0; i < shape[0]; ++i) {
      for (int64_t j = first; j < last; ++j) to[(i * shape[1]) + j] = from[(i * strides[0]) + (j * strides[1])];
    }
  }
}

// Bytes of one step along an axis.
int64_t step_bytes(const AroundAxis& around, const Tensor& tensor) { return around.inner * size_of(tensor.dtype()); }

}  // namespace

AroundAxis::AroundAxis(const Sizes& shape, int axis)
    : outer(checked_product(std::span(shape).first(axis))),
      length(shape[axis]),
      inner(checked_product(std::span(shape).subspan(axis + 1))) {}

Tensor strided_copy(const Tensor& x, const Sizes& shape, const Sizes& strides, int64_t offset) {
  Tensor result(x.dtype(), shape);
  if (result.size() != 0) strided_copy(x, strides, offset, result);
  return result;
}

void strided_copy(const Tensor& x, const Sizes& strides, int64_t offset, const Tensor& result) {
  const Sizes& shape = result.shape();
  Sizes merged_sizes{1, 1};
  Sizes merged_strides{0, 0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (merged_strides.back() == strides[axis] * shape[axis] || merged_sizes.back() == 1) {
      merged_sizes.back() *= shape[axis];
      merged_strides.back() = strides[axis];
    } else {
      merged_sizes.push_back(shape[axis]);
      merged_strides.push_back(strides[axis]);
    }
  }
  with_storage_type(x.dtype(), [&]<class T>(std::type_identity<T>) {
    copy_strided(x.elements<T>().data() + offset, merged_sizes, merged_strides, result.elements<T>().data());
  });
}

Tensor view(const Op& op, const Tensor& x, const Sizes& shape, SymbolValues symbols) {
  if (is<op::Reshape>(op) || (is<op::Broadcast>(op) && shape == x.shape())) return x.reshaped(shape);
  const Shape from = symbolic(x.shape());
  const Layout layout = layout_after(op, dense_layout(from), from, symbolic(shape)).value_or(Layout{});
  return strided_copy(x, shape, keel::evaluate(layout.strides, symbols), layout.offset.evaluate(symbols));
}

Tensor broadcast(const Tensor& x, const Sizes& shape) {
  return view(op::Broadcast{}, x.shape().empty() ? x.reshaped(Sizes(shape.size(), 1)) : x, shape, {});
}

void pad(int axis, int64_t before, const Tensor& x, const Tensor& fill, const Tensor& result) {
  std::ranges::copy(broadcast(fill, result.shape()).bytes(), result.data());
  const AroundAxis from(x.shape(), axis);
  const int64_t length = result.shape()[axis];
  const int64_t first = std::max<int64_t>(before, 0);
  const int64_t count = std::min(length, before + from.length) - first;
  const int64_t step = step_bytes(from, x);
  for (int64_t i = 0; i < from.outer && count > 0; ++i) {
    std::copy_n(x.data() + (((i * from.length) + first - before) * step), count * step,
                result.data() + (((i * length) + first) * step));
  }
}

void concat(int axis, const Tensors& parts, const Tensor& result) {
  const AroundAxis whole(result.shape(), axis);
  char* to = result.data();
  for (int64_t i = 0; i < whole.outer; ++i) {
    for (const Tensor& part : parts) {
      const int64_t bytes = part.shape()[axis] * step_bytes(whole, result);
      to = std::copy_n(part.data() + (i * bytes), bytes, to);
    }
  }
}

void gather(int axis, const Tensor& x, const Tensor& positions, const Tensor& result) {
  const AroundAxis from(x.shape(), axis);
  const int64_t step = step_bytes(from, x);
  char* to = result.data();
  for (int64_t i = 0; i < from.outer; ++i) {
    for (const int64_t position : positions.elements<int64_t>()) {
      to = position >= 0 && position < from.length
               ? std::copy_n(x.data() + (((i * from.length) + position) * step), step, to)
               : std::fill_n(to, step, 0);
    }
  }
}

}  // namespace keel::reference
