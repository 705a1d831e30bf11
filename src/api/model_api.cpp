// The functions of model.h.
#include "api/boundary.h"
#include "keelrt/model.h"

const KeelrtMetadata* keelrt_engine_metadata(const KeelrtEngine* engine) {
  return engine != nullptr ? &engine->metadata() : nullptr;
}

const KeelrtTensorInfo* keelrt_engine_overridable_initializer(const KeelrtEngine* engine, size_t index) {
  return engine != nullptr && index < engine->overridable().size() ? &engine->overridable().all()[index] : nullptr;
}
