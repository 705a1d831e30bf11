#include "session/io/signature.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/checked.h"
#include "keelrt/values.h"
#include "shape/shape.h"

namespace keel::session {
namespace {

std::string label(const KeelrtTensor& tensor) {
  return tensor.name != nullptr ? formatted("the tensor \"{}\"", tensor.name) : "a tensor";
}

std::string_view given_type(const KeelrtTensor& tensor) {
  switch (tensor.dtype) {
    case KEELRT_STRING: return "string";
    case KEELRT_SEQUENCE: return "sequence";
    case KEELRT_MAP: return "map";
    case KEELRT_NONE: return "none";
    default: return to_string(dtype_of(tensor));
  }
}

// Null unless the tensor's sizes lie outside it.
int64_t* long_sizes(const KeelrtTensor& tensor) {
  return tensor.rank == KEELRT_LONG_SHAPE ? std::bit_cast<int64_t*>(tensor.shape[1]) : nullptr;
}

}  // namespace

Declarations::Declarations(const std::vector<Declaration>& declared, const char* role) : role_(role) {
  for (const Declaration& each : declared) {
    Storage& stored = storage_.emplace_back(std::string(each.name));
    for (const DeclaredDim& dim : each.shape.value_or(std::vector<DeclaredDim>())) {
      stored.shape.push_back(dim.size);
      stored.dim_names.emplace_back(dim.name);
    }
    for (const std::string& name : stored.dim_names) stored.dim_name_pointers.push_back(name.c_str());
    indices_.try_emplace(stored.name, size());
    infos_.push_back({stored.name.c_str(), static_cast<int32_t>(each.element_type),
                      each.shape ? static_cast<int32_t>(stored.shape.size()) : -1, stored.shape.data(),
                      stored.dim_name_pointers.data()});
  }
}

bool Declarations::matches(const KeelrtTensor& tensor, size_t place, size_t index) const {
  return tensor.name == nullptr ? place == index : std::strcmp(tensor.name, infos_[index].name) == 0;
}

std::string Declarations::names() const {
  std::vector<std::string> quoted;
  quoted.reserve(infos_.size());
  for (const KeelrtTensorInfo& info : infos_) quoted.push_back(formatted("\"{}\"", info.name));
  return quoted.empty() ? formatted("it has no {}s", role_) : formatted("its {}s are {}", role_, joined(quoted, ", "));
}

std::string Declarations::shape_text(size_t index) const {
  const Storage& stored = storage_[index];
  std::vector<std::string> dims;
  for (size_t axis = 0; axis < stored.shape.size(); ++axis) {
    const std::string name = stored.dim_names[axis].empty() ? "?" : stored.dim_names[axis];
    dims.push_back(stored.shape[axis] >= 0 ? std::to_string(stored.shape[axis]) : name);
  }
  if (infos_[index].rank < 0) return "no shape";
  const bool has_names = std::ranges::any_of(stored.dim_names, [](std::string_view name) { return !name.empty(); });
  return dims.empty() ? "a scalar" : joined(dims, has_names ? " x " : "x");
}

void Declarations::check_names(std::span<const KeelrtTensor> given, Places& places) const {
  size_t& in_order = places.in_order_;
  while (in_order < std::min(given.size(), size()) && matches(given[in_order], in_order, in_order)) ++in_order;
  if (in_order == given.size()) return;
  if (size() > places.room_.size()) places.more_room_.resize(size());
  places.places_ = {size() > places.room_.size() ? places.more_room_.data() : places.room_.data(), size()};
  std::ranges::fill(places.places_, Places::kAbsent);
  for (size_t place = in_order; place < given.size(); ++place) {
    const char* name = given[place].name;
    size_t index = place;
    if (name != nullptr) {
      const auto found = indices_.find(name);
      index = found != indices_.end() ? found->second : size();
    }
    if (index >= size()) {
      fail(ErrorCode::InvalidArgument, "the model has no {} {}; {}", role_,
           name != nullptr ? formatted("named \"{}\"", name) : formatted("number {}", place), names());
    }
    if (places[index] != Places::kAbsent)
      fail(ErrorCode::InvalidArgument, "the {} \"{}\" is given twice", role_, infos_[index].name);
    places.places_[index] = static_cast<int>(place);
  }
}

void Declarations::check_names(std::span<const KeelrtTensor> given) const {
  Places places;
  check_names(given, places);
}

void Declarations::check_inputs(std::span<const KeelrtTensor> given, Places& places) const {
  check_names(given, places);
  for (size_t index = 0; index < size(); ++index) {
    const KeelrtTensorInfo& info = infos_[index];
    if (places[index] == Places::kAbsent)
      fail(ErrorCode::InvalidArgument, "the input \"{}\" is missing from the run; {}", info.name, names());
    const KeelrtTensor* tensor = &given[places[index]];
    if (tensor->dtype != info.dtype) {
      fail(ErrorCode::InvalidArgument, "the input \"{}\" was given type {}; the model declares {}", info.name,
           given_type(*tensor), static_cast<DType>(info.dtype));
    }
    const auto fits = [](int64_t declared, int64_t size) { return declared < 0 || declared == size; };
    const std::span<const int64_t> shape = shape_of(*tensor);
    // Programs written for ONNX Runtime give a scalar as one element of any rank. A variant then runs with that rank.
    const auto is_one = [](int64_t size) { return size == 1; };
    if (info.rank == 0 ? !std::ranges::all_of(shape, is_one)
                       : info.rank > 0 && !std::ranges::equal(std::span(info.shape, info.rank), shape, fits)) {
      fail(ErrorCode::InvalidArgument, "the input \"{}\" was given shape {}; the model declares {}", info.name,
           keel::shape_text(shape), shape_text(index));
    }
    check_buffer(*tensor, bytes_needed(*tensor), role_, info.name);
  }
}

DType dtype_of(const KeelrtTensor& tensor) {
  const std::optional<DType> dtype = dtype_from_number(tensor.dtype);
  if (!dtype) fail(ErrorCode::InvalidArgument, "{} has the unknown dtype {}", label(tensor), tensor.dtype);
  return *dtype;
}

std::span<const int64_t> checked_shape_of(const KeelrtTensor& tensor) {
  if (const int64_t* sizes = long_sizes(tensor)) return {sizes, static_cast<size_t>(tensor.shape[0])};
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

std::span<const int64_t> shape_of(const KeelrtTensor& tensor) {
  const bool is_long = long_sizes(tensor) != nullptr;
  const int64_t rank = is_long ? tensor.shape[0] : tensor.rank;
  const int most = is_long ? KEELRT_MAX_LONG_RANK : KEELRT_MAX_RANK;
  if (rank < 0 || rank > most)
    fail(ErrorCode::InvalidArgument, "{} has rank {}, but it must be from 0 to {}", label(tensor), rank, most);
  const std::span<const int64_t> shape = checked_shape_of(tensor);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0 || size > kDimLimit; })) {
    fail(ErrorCode::InvalidArgument, "{} has the shape {}, with a negative or impossibly large size", label(tensor),
         shape_text(shape));
  }
  return shape;
}

bool is_on_device(const KeelrtTensor& tensor) {
  const int32_t location = tensor.location & ~KEELRT_EXACT;
  if (location != KEELRT_HOST && location != KEELRT_DEVICE) {
    fail(ErrorCode::InvalidArgument, "{} has the unknown location {}", label(tensor), tensor.location);
  }
  return location == KEELRT_DEVICE;
}

int64_t bytes_needed(const KeelrtTensor& tensor) {
  return checked_mul(checked_product(shape_of(tensor)), size_of(dtype_of(tensor)));
}

void check_buffer(const KeelrtTensor& tensor, int64_t bytes, const char* role, const char* name) {
  if (bytes > 0 && tensor.data == nullptr)
    fail(ErrorCode::InvalidArgument, "the {} \"{}\" has no data: its pointer is null", role, name);
  if (static_cast<size_t>(bytes) > tensor.bytes) {
    fail(ErrorCode::InvalidArgument, "the {} \"{}\" needs {} bytes, but its buffer has {}", role, name, bytes,
         tensor.bytes);
  }
}

void describe(KeelrtTensor& tensor, DType dtype, std::span<const int64_t> shape) {
  const int most = long_sizes(tensor) != nullptr ? KEELRT_MAX_LONG_RANK : KEELRT_MAX_RANK;
  if (std::ssize(shape) > most)
    fail(ErrorCode::Unsupported, "a tensor has {} axes, and the API carries at most {}", shape.size(), most);
  tensor.dtype = static_cast<int32_t>(dtype);
  if (shape.size() > KEELRT_MAX_RANK) {
    tensor.shape[0] = std::ssize(shape);
    std::ranges::copy(shape, long_sizes(tensor));
    return;
  }
  tensor.rank = static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, std::begin(tensor.shape));
}

}  // namespace keel::session
