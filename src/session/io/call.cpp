#include "session/io/call.h"

#include <algorithm>

#include "base/checked.h"
#include "base/notice.h"
#include "os/memory.h"

namespace keel::session {
namespace {

void give(KeelrtTensor& tensor, std::shared_ptr<void> memory, int64_t bytes) {
  void* const data = memory.get();
  tensor.owner = new KeelrtOwner{std::move(memory), {}};
  tensor.data = data;
  tensor.bytes = bytes;
}

}  // namespace

void allocate(KeelrtTensor& tensor, Device& device, bool pins) {
  const int64_t bytes = bytes_needed(tensor);
  std::shared_ptr<void> memory = pins ? device.allocate_pinned(bytes) : nullptr;
  if (!memory) memory = is_on_device(tensor) ? device.allocate(bytes) : os::allocate(bytes);
  give(tensor, std::move(memory), bytes);
}

void allocate(KeelrtTensor& tensor, const OutputMemory& memory) {
  const int64_t bytes = bytes_needed(tensor);
  give(tensor, memory.allocate(bytes, is_on_device(tensor)), bytes);
}

Call::Call(const Declarations& declared_inputs, std::span<const KeelrtTensor> inputs,
           const Declarations& declared_outputs, std::span<KeelrtTensor> outputs, const OutputMemory& memory)
    : declared_inputs_(declared_inputs),
      inputs_(inputs),
      declared_outputs_(declared_outputs),
      outputs_(outputs),
      memory_(memory) {
  declared_inputs.check_inputs(inputs, input_places_);
  declared_outputs.check_names(outputs, output_places_);
}

Call::~Call() {
  for (KeelrtTensor* tensor : allocated_) {
    delete tensor->owner;
    tensor->owner = nullptr;
    tensor->data = nullptr;
    tensor->bytes = 0;
  }
}

std::string Call::input_shapes_text() const {
  std::vector<std::string> parts;
  for (size_t index = 0; index < declared_inputs_.size(); ++index)
    parts.push_back(formatted("\"{}\" {}", declared_inputs_.all()[index].name, shape_text(input_shape(index))));
  return first_few(parts, 5);
}

// The model loaded, so a node that objects now objects to these inputs.
void Call::blame_inputs(const Error& error) const {
  if (error.names_node() && (error.code() == ErrorCode::InvalidModel || error.code() == ErrorCode::InvalidArgument))
    fail(ErrorCode::InvalidArgument, "{}. The inputs' shapes are: {}", error.what(), input_shapes_text());
}

void Call::check_room(const KeelrtTensor& buffer, size_t output, DType dtype, std::span<const int64_t> shape) const {
  const char* name = declared_outputs_.all()[output].name;
  const int64_t bytes = checked_mul(checked_product(shape), size_of(dtype));
  for (size_t index = 0; static_cast<size_t>(bytes) > buffer.bytes && index < declared_inputs_.size(); ++index) {
    if (tensor(index).data != buffer.data || std::ranges::equal(input_shape(index), shape)) continue;
    fail(
        ErrorCode::InvalidArgument,
        "the cache is full: the output \"{}\" of shape {} needs {} bytes, but the buffer that it shares with the input "
        "\"{}\" has {}",
        name, shape_text(shape), bytes, declared_inputs_.all()[index].name, buffer.bytes);
  }
  check_buffer(buffer, bytes, "output", name);
}

runtime::Memory Call::output(size_t index, DType dtype, std::span<const int64_t> shape) {
  KeelrtTensor& tensor = outputs_[output_places_[index]];
  const char* name = declared_outputs_.all()[index].name;
  const bool on_device = is_on_device(tensor);
  if (tensor.data != nullptr && (tensor.location & KEELRT_EXACT) != 0) {
    const bool fits = tensor.dtype == static_cast<int32_t>(dtype) && std::ranges::equal(shape_of(tensor), shape);
    check_room(tensor, index, dtype, shape);
    if (fits) return {tensor.data, on_device};
    const std::string given = formatted("{} {}", dtype_of(tensor), shape_text(shape_of(tensor)));
    describe(tensor, dtype, shape);
    fail(ErrorCode::InvalidArgument, "the output \"{}\" is {} {}, but its buffer is {}", name, dtype, shape_text(shape),
         given);
  }
  describe(tensor, dtype, shape);
  if (tensor.data != nullptr) {
    check_room(tensor, index, dtype, shape);
    return {tensor.data, on_device};
  }
  tensor.owner = nullptr;
  allocated_.push_back(&tensor);
  allocate(tensor, memory_);
  return {.data = tensor.data, .on_device = on_device, .is_new = true};
}

std::span<const char> Call::callers_input(size_t index) const {
  const KeelrtTensor& input = inputs_[index];
  const int64_t bytes = checked_product(checked_shape_of(input)) * size_of(static_cast<DType>(input.dtype));
  return {static_cast<const char*>(input.data), static_cast<size_t>(bytes)};
}

}  // namespace keel::session
