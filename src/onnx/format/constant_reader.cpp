// The numbers are the field numbers of onnx.proto.
#include "onnx/format/constant_reader.h"

#include <algorithm>

#include "base/checked.h"
#include "onnx/format/wire.h"

namespace keel::onnx {
namespace {

// A few bytes of a file can describe a sparse tensor of any size.
constexpr int64_t kMostDenseBytes = int64_t{1} << 30;

int64_t element_count(const std::vector<int64_t>& shape, std::string_view name) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    fail(ErrorCode::InvalidModel, "tensor \"{}\": it has a negative size", name);
  return checked_product(shape);
}

bool holds_strings(std::string_view message) {
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 2) return wire.integer() == kStringType;
  }
  return false;
}

// `index` has one number for each axis of `shape`. Negative if it is outside.
int64_t flat_position(std::span<const int64_t> index, std::span<const int64_t> shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) return -1;
    position = (position * shape[axis]) + index[axis];
  }
  return position;
}

}  // namespace

NamedTensor ConstantReader::read(std::string_view message) {
  return holds_strings(message) ? read_text(message) : tensors_.read(message);
}

NamedTensor ConstantReader::read_text(std::string_view message) {
  std::string_view name;
  std::vector<int64_t> shape;
  std::vector<int64_t> ids;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) wire.append_to(shape);
    if (wire.field() == 6) ids.push_back(strings_.intern(wire.bytes()));
    if (wire.field() == 8) name = wire.bytes();
  }
  if (const int64_t count = element_count(shape, name); count != std::ssize(ids))
    fail(ErrorCode::InvalidModel, "tensor \"{}\": it holds {} strings, but its shape needs {}", name, ids.size(),
         count);
  return {name, Tensor::of(DType::I64, shape, ids), true};
}

NamedTensor ConstantReader::read_sparse(std::string_view message) {
  NamedTensor values;
  std::vector<int64_t> indices;
  std::vector<int64_t> shape;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) values = read(wire.bytes());
    if (wire.field() == 2) indices = tensors_.read(wire.bytes()).tensor.integers();
    if (wire.field() == 3) wire.append_to(shape);
  }
  const int64_t count = element_count(shape, values.name);
  const int64_t width = size_of(values.tensor.dtype());
  dense_bytes_ = checked_add(dense_bytes_, checked_mul(count, width));
  if (dense_bytes_ > kMostDenseBytes) {
    fail(ErrorCode::Unsupported, "its sparse tensors take {} bytes or more when dense, and the limit is {}",
         dense_bytes_, kMostDenseBytes);
  }
  // Each index is a flat position, or has a number for each axis.
  const int64_t listed = values.tensor.size();
  const std::vector<int64_t> axes = std::ssize(indices) == listed ? std::vector{count} : shape;
  if (indices.size() != listed * axes.size())
    fail(ErrorCode::InvalidModel, "tensor \"{}\": it has {} indices for {} values", values.name, indices.size(),
         listed);
  const Tensor dense(values.tensor.dtype(), shape);
  std::ranges::fill(dense.elements<char>(), 0);
  for (int64_t i = 0; i < listed; ++i) {
    const int64_t position = flat_position(std::span(indices).subspan(i * axes.size(), axes.size()), axes);
    if (position < 0) fail(ErrorCode::InvalidModel, "tensor \"{}\": its index {} is out of range", values.name, i);
    std::ranges::copy(values.tensor.bytes().substr(i * width, width), dense.data() + (position * width));
  }
  return {values.name, dense, values.is_text};
}

}  // namespace keel::onnx
