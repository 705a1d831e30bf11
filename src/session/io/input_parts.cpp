#include "session/io/input_parts.h"

#include <algorithm>

#include "base/checked.h"
#include "frontend/strings.h"
#include "shape/shape.h"

namespace keel::session {
namespace {

std::string kind_text(int32_t dtype) {
  if (dtype == KEELRT_SEQUENCE || dtype == KEELRT_MAP) return dtype == KEELRT_MAP ? "a map" : "a sequence";
  return dtype == KEELRT_NONE ? "no value" : formatted("a tensor({})", element_type_text(dtype));
}

[[noreturn]] void refuse(const Declaration& input, std::string_view given) {
  fail(ErrorCode::InvalidArgument, "the input \"{}\" was given {}; the model declares {}", input.name, given,
       type_text(input));
}

// The host array of a value that must have this dtype.
std::string_view bytes_of(const Declaration& input, const KeelrtTensor& value, int64_t dtype, int64_t width) {
  if (value.dtype != dtype) refuse(input, kind_text(value.dtype));
  if (is_on_device(value)) refuse(input, "a value on the device, where it must be on the host");
  const int64_t bytes = checked_mul(checked_product(shape_of(value)), width);
  check_buffer(value, bytes, "input", std::string(input.name).c_str());
  return {static_cast<const char*>(value.data), static_cast<size_t>(bytes)};
}

template <class T>
std::span<const T> array_of(const Declaration& input, const KeelrtTensor& value, int64_t dtype) {
  const size_t count = bytes_of(input, value, dtype, sizeof(T)).size() / sizeof(T);
  return {static_cast<const T*>(value.data), count};
}

DType stored_type(int64_t declared) { return declared == KEELRT_STRING ? DType::I64 : element_type(declared); }

// Over the caller's memory, unless it holds strings.
Tensor elements_of(const Declaration& input, const KeelrtTensor& value, int64_t dtype) {
  const std::vector<int64_t> shape(shape_of(value).begin(), shape_of(value).end());
  const DType stored = stored_type(dtype);
  if (dtype != KEELRT_STRING) return {stored, shape, {bytes_of(input, value, dtype, size_of(stored))}};
  const std::span<const KeelrtString> texts = array_of<KeelrtString>(input, value, dtype);
  const Tensor ids(stored, shape);
  StringTable& strings = RunStrings::current();
  strings.expect(std::ssize(texts));
  std::ranges::transform(texts, ids.elements<int64_t>().begin(), [&](const KeelrtString& text) {
    if (text.data == nullptr && text.size != 0) refuse(input, "a string whose pointer is null");
    return strings.intern({text.data, text.size});
  });
  return ids;
}

Tensor zeros(DType dtype, std::vector<int64_t> shape) {
  const Tensor tensor(dtype, std::move(shape));
  std::ranges::fill(tensor.elements<char>(), 0);
  return tensor;
}

Tensor scalar(int64_t number) { return Tensor::of<int64_t>(DType::I64, {}, {number}); }

}  // namespace

InputParts::InputParts(const ValueList& declared, std::span<const KeelrtTensor> given) {
  declared.declarations().check_names(given);
  for (size_t index = 0; index < declared.wholes().size(); ++index) {
    const Declaration& input = *declared.wholes()[index].declared;
    const KeelrtTensor* value = declared.declarations().find(given, index);
    const bool is_present = value != nullptr && value->dtype != KEELRT_NONE;
    if (is_present) {
      add_present(input, *value);
    } else if (input.is_optional) {
      add_absent(declared, declared.wholes()[index]);
    } else {
      fail(ErrorCode::InvalidArgument, "the input \"{}\" is missing from the run", input.name);
    }
    if (input.is_optional) add(zeros(DType::Bool, {is_present ? 1 : 0}));
  }
}

void InputParts::add(Tensor part) {
  KeelrtTensor& tensor = parts_.emplace_back();
  describe(tensor, part.dtype(), part.shape());
  tensor.data = part.data();
  tensor.bytes = part.bytes().size();
  held_.push_back(std::move(part));
}

void InputParts::add_absent(const ValueList& declared, const Whole& whole) {
  if (whole.declared->container == Container::Sequence) {
    add_sequence(*whole.declared, {});
    return;
  }
  for (size_t index = 0; index + 1 < whole.part_count; ++index) {
    const Declaration& part = declared.part(whole.first_part + index);
    std::vector<int64_t> shape;
    for (const DeclaredDim& axis : part.shape.value_or(std::vector<DeclaredDim>()))
      shape.push_back(axis.size >= 0 ? axis.size : 1);
    add(zeros(element_type(part.element_type), shape));
  }
}

void InputParts::add_present(const Declaration& declared, const KeelrtTensor& value) {
  if (declared.container == Container::Sequence) {
    add_sequence(declared, array_of<KeelrtTensor>(declared, value, KEELRT_SEQUENCE));
  } else if (declared.container == Container::Map) {
    const std::span<const KeelrtTensor> halves = array_of<KeelrtTensor>(declared, value, KEELRT_MAP);
    if (halves.size() != 2 || halves[0].rank != 1 || halves[1].rank != 1 || halves[0].shape[0] != halves[1].shape[0])
      refuse(declared, "a map that is not two vectors of one length");
    add(elements_of(declared, halves[0], declared.key_type));
    add(elements_of(declared, halves[1], declared.element_type));
  } else if (declared.element_type == KEELRT_STRING) {
    add(elements_of(declared, value, KEELRT_STRING));
  } else {
    if (!dtype_from_number(value.dtype)) refuse(declared, kind_text(value.dtype));
    parts_.emplace_back(value).name = nullptr;
  }
}

void InputParts::add_sequence(const Declaration& declared, std::span<const KeelrtTensor> tensors) {
  const Tensor table(DType::I64, {std::ssize(tensors), kShapeColumns});
  std::ranges::fill(table.elements<int64_t>(), 1);
  std::vector<Tensor> elements;
  int64_t total = 0;
  int64_t rank = kNoTensors;
  for (const KeelrtTensor& tensor : tensors) {
    if (tensor.rank == KEELRT_LONG_SHAPE) refuse(declared, "a sequence with a long shape in it");
    const std::span<int64_t> row = table.elements<int64_t>().subspan(elements.size() * kShapeColumns);
    const Tensor& element = elements.emplace_back(elements_of(declared, tensor, declared.element_type));
    const auto fits = [](const DeclaredDim& axis, int64_t size) { return axis.size < 0 || axis.size == size; };
    if (!is_given_rank(declared) && !std::ranges::equal(*declared.shape, element.shape(), fits)) {
      fail(ErrorCode::InvalidArgument, "tensor {} of the input \"{}\" has shape {}, which is not the declared one",
           elements.size() - 1, declared.name, shape_text(element.shape()));
    }
    row[kRankColumn] = tensor.rank;
    row[kCountColumn] = element.size();
    std::ranges::copy(element.shape(), row.begin() + kFirstSizeColumn);
    total = checked_add(total, element.size());
    rank = rank == kNoTensors || rank == tensor.rank ? tensor.rank : kMixedRanks;
  }
  const Tensor all(stored_type(declared.element_type), {total});
  char* end = all.data();
  for (const Tensor& element : elements) end = std::ranges::copy(element.bytes(), end).out;
  add(all);
  add(table);
  if (is_given_rank(declared)) add(scalar(rank));
}

}  // namespace keel::session
