// The functions of queue.h.
#include "api/boundary.h"
#include "keelrt/queue.h"

using namespace keel;
using namespace keel::api;

KeelrtStatus keelrt_enqueue(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count, KeelrtTensor* outputs,
                            size_t output_count, void* stream) {
  return guarded([&] {
    given(engine, "engine")
        .enqueue(given(inputs, input_count, "inputs"), given(outputs, output_count, "outputs"), stream);
  });
}

KeelrtStatus keelrt_wait(KeelrtEngine* engine, void* stream) {
  return guarded([&] { given(engine, "engine").wait(stream); });
}

KeelrtStatus keelrt_release_captures(KeelrtEngine* engine) {
  return guarded([&] { given(engine, "engine").release_captures(); });
}
