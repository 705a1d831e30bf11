#include "simulator/body_kernel.h"

#include <algorithm>

#include "backends/cpu/device/device.h"
#include "plan/composite.h"
#include "reference/evaluate.h"

namespace keel::simulator {
namespace {

Tensor dense_copy(const operation::Operand& operand, const char* address, SymbolValues symbols) {
  if (!operand) return {};
  const std::vector<int64_t> shape = evaluate(operand.shape, symbols);
  if (std::ranges::count(shape, 0) > 0) return {operand.dtype, shape};
  const std::vector<int64_t> strides = evaluate(operand.strides, symbols);
  int64_t lowest = 0;
  int64_t highest = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    (strides[axis] < 0 ? lowest : highest) += (shape[axis] - 1) * strides[axis];
  const Tensor span(operand.dtype, {highest - lowest + 1});
  std::copy_n(address + (lowest * size_of(operand.dtype)), span.bytes().size(), span.data());
  return reference::strided_copy(span, shape, strides, -lowest);
}

// A result may be a run of the last axis of a wider tensor.
void write_rows(const Tensor& result, const operation::Operand& place, char* address, SymbolValues symbols) {
  if (result.size() == 0) return;
  const std::vector<int64_t> strides = evaluate(place.strides, symbols);
  const int64_t row_bytes = (result.shape().empty() ? 1 : result.shape().back()) * size_of(place.dtype);
  int64_t pitch = row_bytes;
  for (size_t axis = 0; axis + 1 < strides.size(); ++axis) {
    if (strides[axis] != 0) pitch = strides[axis] * size_of(place.dtype);
  }
  for (int64_t row = 0; row * row_bytes < std::ssize(result.bytes()); ++row)
    std::ranges::copy(result.bytes().substr(row * row_bytes, row_bytes), address + (row * pitch));
}

void evaluate_body(const operation::Composite& op, std::vector<int64_t> symbols, const cpu::Call& call) {
  if (call.fault != 0 && !op.kind->is_repeatable_in_place()) return;
  reference::Tensors tensors;
  for (size_t i = 0; i < op.operands.size(); ++i)
    tensors.push_back(dense_copy(op.operands[i], call.operand<char>(i), symbols));
  try {
    tensors = reference::evaluate(*op.body, tensors, symbols);
  } catch (const Error& error) {
    // A kernel cannot throw, so a bad index must be a fault that its kind has named.
    if (error.code() != ErrorCode::InvalidArgument || op.kind->faults().empty()) throw;
    call.fault = op.first_fault;
    return;
  }
  for (size_t i = 0; i < tensors.size(); ++i)
    write_rows(tensors[i], op.results[i], call.operand<char>(op.operands.size() + i), symbols);
}

}  // namespace

std::unique_ptr<Kernel> body_kernel(const operation::Composite& op) {
  return cpu::kernel_of([op](SymbolValues symbols) {
    return cpu::launch_of(op.kind->name(), 0,
                          [op, known = std::vector<int64_t>(symbols.begin(), symbols.end())](const cpu::Call& call) {
                            evaluate_body(op, known, call);
                          });
  });
}

}  // namespace keel::simulator
