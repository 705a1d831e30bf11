#include "session/io/call.h"

#include <algorithm>

#include "os/memory.h"

namespace keel::api {
namespace {

bool overlaps(const KeelrtTensor& input, const void* data, int64_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(data);
  const auto input_start = reinterpret_cast<uintptr_t>(input.data);
  // Most buffers lie apart, which shows without the input's shape.
  if (input_start >= start + bytes || (start >= input_start && start - input_start >= input.bytes)) return false;
  return std::max(start, input_start) < std::min(start + bytes, input_start + bytes_needed(input));
}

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

Call::Call(const Declarations& declared_inputs, std::span<const KeelrtTensor> inputs,
           const Declarations& declared_outputs, std::span<KeelrtTensor> outputs, Device& device,
           const OutputMemory& host_memory)
    : declared_inputs_(declared_inputs),
      inputs_(inputs),
      declared_outputs_(declared_outputs),
      outputs_(outputs),
      device_(device),
      host_memory_(host_memory),
      inputs_in_order_(declared_inputs.check_inputs(inputs)),
      outputs_in_order_(declared_outputs.check_names(outputs)) {}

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
  return joined(parts, ", ");
}

// The model loaded, so a node that objects now objects to these inputs.
void Call::blame_inputs(const Error& error) const {
  if (error.names_node() && (error.code() == ErrorCode::InvalidModel || error.code() == ErrorCode::InvalidArgument))
    fail(ErrorCode::InvalidArgument, "{}. The inputs' shapes are: {}", error.what(), input_shapes_text());
}

runtime::Memory Call::output(size_t index, DType dtype, std::span<const int64_t> shape) {
  KeelrtTensor& tensor = outputs_in_order_ ? outputs_[index] : *declared_outputs_.find(outputs_, index);
  const char* name = declared_outputs_.all()[index].name;
  describe(tensor, dtype, shape);
  const int64_t bytes = bytes_needed(tensor);
  if (tensor.data == nullptr) {
    tensor.owner = nullptr;
    allocated_.push_back(&tensor);
    const bool is_host = !is_on_device(tensor) || device_.info().is_host;
    give(tensor, is_host ? host_memory_.allocate(bytes) : device_.allocate(bytes), bytes);
    return {tensor.data, is_on_device(tensor)};
  }
  check_buffer(tensor, bytes, "output", name);
  if (std::ranges::any_of(inputs_, [&](const KeelrtTensor& input) { return overlaps(input, tensor.data, bytes); })) {
    fail(ErrorCode::InvalidArgument, "the buffer of the output \"{}\" overlaps an input", name);
  }
  if (std::ranges::any_of(outputs_,
                          [&](const KeelrtTensor& other) { return &other != &tensor && other.data == tensor.data; }) &&
      bytes > 0) {
    fail(ErrorCode::InvalidArgument, "the output \"{}\" is given the same buffer as another", name);
  }
  return {tensor.data, is_on_device(tensor)};
}

}  // namespace keel::api
