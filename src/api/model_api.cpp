// The functions of model.h, shapes.h and values.h.
#include "api/boundary.h"
#include "keelrt/model.h"
#include "keelrt/shapes.h"
#include "keelrt/values.h"
#include "onnx/format/random_seed.h"
#include "session/plan_sizes.h"

const KeelrtMetadata* keelrt_engine_metadata(const KeelrtEngine* engine) {
  return engine != nullptr ? &engine->metadata() : nullptr;
}

const KeelrtTensorInfo* keelrt_engine_inferred_output(const KeelrtEngine* engine, size_t index) {
  return engine != nullptr ? engine->inferred_outputs().at(index) : nullptr;
}

const KeelrtTensorInfo* keelrt_engine_overridable_initializer(const KeelrtEngine* engine, size_t index) {
  return engine != nullptr ? engine->overridable().at(index) : nullptr;
}

const KeelrtValueType* keelrt_engine_input_type(const KeelrtEngine* engine, size_t index) {
  return engine != nullptr ? engine->input_values().type(index) : nullptr;
}

const KeelrtValueType* keelrt_engine_output_type(const KeelrtEngine* engine, size_t index) {
  return engine != nullptr ? engine->output_values().type(index) : nullptr;
}

void keelrt_set_random_seed(uint64_t seed) { keel::onnx::set_random_seed(seed); }

KeelrtStatus keelrt_engine_shape_fit(const KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                                     KeelrtShapeFit* fit) {
  using namespace keel::api;
  return guarded([&] {
    const Session& session = given(engine, "engine");
    given(fit, "fit") =
        plan_sizes(session.general_plan(), session.input_values(), given(inputs, input_count, "inputs")).fit;
  });
}
