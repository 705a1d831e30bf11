#include "session/operator_call.h"

#include <algorithm>

#include "base/checked.h"
#include "base/thread_pool.h"
#include "frontend/strings.h"
#include "session/arguments.h"
#include "session/io/signature.h"
#include "shape/shape.h"

using namespace keel;

namespace {

std::string element_name(int32_t dtype) {
  if (dtype == KEELRT_STRING) return "string";
  const std::optional<DType> known = dtype_from_number(dtype);
  return known ? std::string(to_string(*known)) : formatted("dtype {}", dtype);
}

}  // namespace

void KeelrtCall::fail(KeelrtStatus status, const char* message) {
  if (failure_) return;
  failure_.emplace(status == KEELRT_OUT_OF_MEMORY ? ErrorCode::OutOfMemory : ErrorCode::OperatorFailed,
                   message != nullptr && *message != '\0' ? message : "its callback failed");
}

const KeelrtNodeOutput& KeelrtCall::output(size_t index) const {
  if (index >= outputs_.size())
    keel::fail(ErrorCode::OperatorFailed, "its callback gave output {}, but there are {} to give", index,
               outputs_.size());
  return outputs_[index];
}

std::string KeelrtCall::label(size_t index) const { return formatted("output {} (\"{}\")", index, output(index).name); }

void KeelrtCall::check_shape(size_t index, std::span<const int64_t> shape) const {
  const auto refuse = [&](const std::string& why) {
    keel::fail(ErrorCode::OperatorFailed, "its callback gave {} the shape [{}], {}", label(index), joined(shape, ", "),
               why);
  };
  if (shape.size() > KEELRT_MAX_RANK) refuse(formatted("and the most axes are {}", KEELRT_MAX_RANK));
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0 || size > kDimLimit; }))
    refuse("with a negative or impossibly large size");
  const KeelrtNodeOutput& promise = output(index);
  if (promise.like_input < 0 && promise.rank < 0) return;
  const std::span<const int64_t> promised = promise.like_input >= 0
                                                ? session::checked_shape_of(inputs_[promise.like_input])
                                                : std::span<const int64_t>(promise.shape).first(promise.rank);
  if (!std::ranges::equal(promised, shape, [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; }))
    refuse(formatted("but promised [{}]", joined(promised, ", ")));
}

const Tensor& KeelrtCall::add_result(size_t index, std::span<const int64_t> shape) {
  check_shape(index, shape);
  if (results_[index]) keel::fail(ErrorCode::OperatorFailed, "its callback gave {} twice", label(index));
  const DType dtype = output(index).dtype == KEELRT_STRING ? DType::I64 : element_type(output(index).dtype);
  const int64_t bytes = checked_mul(checked_product(shape), size_of(dtype));
  std::shared_ptr<void> memory = (*allocate_)(bytes);
  const std::string_view elements(static_cast<const char*>(memory.get()), bytes);
  return results_[index].emplace(dtype, std::vector(shape.begin(), shape.end()),
                                 SharedBytes{elements, std::move(memory)});
}

void* KeelrtCall::allocate_output(size_t index, std::span<const int64_t> shape) {
  if (output(index).dtype == KEELRT_STRING)
    keel::fail(ErrorCode::OperatorFailed, "its {} holds strings, which the callback must give as a copy", label(index));
  return add_result(index, shape).data();
}

void KeelrtCall::set_output(size_t index, const KeelrtTensor& tensor) {
  if (tensor.dtype != output(index).dtype) {
    keel::fail(ErrorCode::OperatorFailed, "its callback gave {} as {}, but it must be {}", label(index),
               element_name(tensor.dtype), element_name(output(index).dtype));
  }
  if (session::is_on_device(tensor))
    keel::fail(ErrorCode::OperatorFailed, "its callback must give {} in host memory", label(index));
  const std::span<const int64_t> shape = session::shape_of(tensor);
  const bool is_text = tensor.dtype == KEELRT_STRING;
  const int64_t bytes =
      is_text ? checked_mul(checked_product(shape), sizeof(KeelrtString)) : session::bytes_needed(tensor);
  session::check_buffer(tensor, bytes, "output", output(index).name);
  const Tensor& result = add_result(index, shape);
  if (!is_text) {
    std::copy_n(static_cast<const char*>(tensor.data), bytes, result.data());
    return;
  }
  StringTable& strings = RunStrings::current();
  strings.expect(result.size());
  std::ranges::transform(std::span(static_cast<const KeelrtString*>(tensor.data), result.size()),
                         result.elements<int64_t>().begin(), [&](const KeelrtString& text) {
                           return strings.intern({session::given(text.data, text.size, "data").data(), text.size});
                         });
}

void KeelrtCall::parallel_for(size_t tasks, void (*work)(void*, size_t), void* user_data) const {
  if (tasks == 0) return;
  ThreadTeam team(threads_.count, threads_.spins);
  team.run(static_cast<int64_t>(tasks), threads_.count,
           [&](int64_t task, int /*seat*/) { work(user_data, static_cast<size_t>(task)); });
}

void KeelrtCall::check() const {
  if (failure_) throw Error(*failure_);
}

CallbackResults KeelrtCall::take_results(const std::vector<CallbackOutput>& wanted) {
  check();
  CallbackResults results(results_.size());
  for (size_t index = 0; index < results.size(); ++index) {
    if (!wanted[index].is_used) continue;
    std::optional<Tensor>& result = results_[index];
    if (!result) keel::fail(ErrorCode::OperatorFailed, "its callback did not give {}", label(index));
    results[index] = std::move(*result);
  }
  return results;
}
