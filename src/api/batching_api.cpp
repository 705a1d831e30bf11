// The function of batching.h.
#include "api/boundary.h"
#include "keelrt/batching.h"

KeelrtStatus keelrt_engine_batching(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                    const char* const* outputs, size_t output_count, KeelrtBatching* batching) {
  using namespace keel::api;
  return guarded([&] {
    given(batching, "batching") =
        given(engine, "engine")
            .row_proofs()
            .find(given(inputs, input_count, "inputs"), given(outputs, output_count, "outputs"));
  });
}
