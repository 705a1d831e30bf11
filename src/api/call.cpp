#include "api/call.h"

#include <algorithm>

#include "base/os_memory.h"

namespace keel::api {
namespace {

bool overlaps(const KeelrtTensor& a, const KeelrtTensor& b) {
  const auto start = [](const KeelrtTensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data); };
  return std::max(start(a), start(b)) < std::min(start(a) + bytes_needed(a), start(b) + bytes_needed(b));
}

}  // namespace

void allocate(KeelrtTensor& tensor, Device& device, bool pins) {
  const int64_t bytes = bytes_needed(tensor);
  std::shared_ptr<void> memory = pins ? device.allocate_pinned(bytes) : nullptr;
  if (!memory) memory = is_on_device(tensor) ? device.allocate(bytes) : os::allocate(bytes);
  tensor.owner = new KeelrtOwner{memory, {}};
  tensor.data = memory.get();
  tensor.bytes = bytes;
}

Call::Call(const Declarations& declared_inputs, std::span<const KeelrtTensor> inputs,
           const Declarations& declared_outputs, std::span<KeelrtTensor> outputs, Device& device)
    : declared_inputs_(declared_inputs),
      inputs_(inputs),
      declared_outputs_(declared_outputs),
      outputs_(outputs),
      device_(device) {
  declared_inputs.check_inputs(inputs);
  declared_outputs.check_names(outputs);
}

Call::~Call() {
  for (KeelrtTensor* tensor : allocated_) {
    delete tensor->owner;
    tensor->owner = nullptr;
    tensor->data = nullptr;
    tensor->bytes = 0;
  }
}

runtime::Memory Call::output(size_t index, DType dtype, std::span<const int64_t> shape) {
  KeelrtTensor& tensor = *declared_outputs_.find(outputs_, index);
  const char* name = declared_outputs_.all()[index].name;
  describe(tensor, dtype, shape);
  if (tensor.data == nullptr) {
    tensor.owner = nullptr;
    allocated_.push_back(&tensor);
    allocate(tensor, device_);
    return {tensor.data, is_on_device(tensor)};
  }
  check_buffer(tensor, bytes_needed(tensor), "output", name);
  if (std::ranges::any_of(inputs_, [&](const KeelrtTensor& input) { return overlaps(tensor, input); })) {
    fail(ErrorCode::InvalidArgument, "the buffer of the output \"{}\" overlaps an input", name);
  }
  if (std::ranges::any_of(outputs_,
                          [&](const KeelrtTensor& other) { return &other != &tensor && other.data == tensor.data; }) &&
      bytes_needed(tensor) > 0) {
    fail(ErrorCode::InvalidArgument, "the output \"{}\" is given the same buffer as another", name);
  }
  return {tensor.data, is_on_device(tensor)};
}

}  // namespace keel::api
