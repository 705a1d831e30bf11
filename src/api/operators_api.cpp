// The functions of operators.h.
#include "api/boundary.h"
#include "keelrt/operators.h"
#include "session/operator_call.h"

using namespace keel;
using namespace keel::api;

namespace {

// A failure also ends the call, whether or not the callback looks at the status.
template <class Work>
KeelrtStatus within_call(KeelrtCall* call, const Work& work) {
  const KeelrtStatus status = guarded([&] { work(given(call, "call")); });
  if (status != KEELRT_OK && call != nullptr) guarded([&] { call->fail(status, keelrt_last_error()); });
  return status;
}

}  // namespace

void keelrt_call_fail(KeelrtCall* call, const char* message) {
  within_call(call, [&](KeelrtCall& own) { own.fail(KEELRT_OPERATOR_FAILED, message); });
}

KeelrtStatus keelrt_call_allocate_output(KeelrtCall* call, size_t index, const int64_t* shape, size_t rank,
                                         void** data) {
  return within_call(call, [&](KeelrtCall& own) {
    given(data, "data") = nullptr;
    *data = own.allocate_output(index, given(shape, rank, "shape"));
  });
}

KeelrtStatus keelrt_call_set_output(KeelrtCall* call, size_t index, const KeelrtTensor* tensor) {
  return within_call(call, [&](KeelrtCall& own) { own.set_output(index, given(tensor, "tensor")); });
}

KeelrtStatus keelrt_call_parallel_for(KeelrtCall* call, size_t tasks, void (*work)(void* user_data, size_t task),
                                      void* user_data) {
  return within_call(call, [&](KeelrtCall& own) { own.parallel_for(tasks, &given(work, "work"), user_data); });
}
