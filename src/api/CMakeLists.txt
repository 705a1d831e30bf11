add_library(keelrt SHARED
  boundary.cpp
  build_api.cpp
  build_request.cpp
  building.cpp
  c_api.cpp
  call.cpp
  copier.cpp
  device_api.cpp
  device_limits.cpp
  explain_api.cpp
  gpu_budget.cpp
  import_alone.cpp
  image_api.cpp
  inferred_outputs.cpp
  input_parts.cpp
  input_specs.cpp
  inspect_api.cpp
  model_api.cpp
  options.cpp
  output_memory.cpp
  output_parts.cpp
  overrides.cpp
  row_proofs.cpp
  session.cpp
  sharing_api.cpp
  signature.cpp
  source.cpp
  tune_session.cpp
  value_signature.cpp
  variants.cpp
  verify_api.cpp)
target_include_directories(keelrt PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(keelrt PRIVATE KEELRT_VERSION="${PROJECT_VERSION}")
target_link_libraries(keelrt PRIVATE keel_archive keel_compiler keel_cpu keel_cuda keel_onnx keel_piecewise keel_runtime
                                     keel_tuning keel_verify)
# Only the API is exported, so the static C++ library inside cannot clash with the host program's.
# The library is never unloaded, since the threads of its pool outlive every engine.
keel_resident_library(keelrt ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
keel_survives_fork(keelrt)
# A sanitizer's own functions come from the program.
if(NOT KEELRT_SANITIZE)
  target_link_options(keelrt PRIVATE LINKER:--no-undefined)
endif()
keel_effort(keelrt hot)
