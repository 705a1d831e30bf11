keel_layer(session
  SOURCES
    arguments.cpp
    defaults.cpp
    device_limits.cpp
    gpu_budget.cpp
    io/call.cpp
    io/copier.cpp
    io/inferred_outputs.cpp
    io/input_parts.cpp
    io/input_specs.cpp
    io/output_memory.cpp
    io/output_parts.cpp
    io/signature.cpp
    io/value_signature.cpp
    operator_call.cpp
    operator_needs.cpp
    options.cpp
    plan_sizes.cpp
    profiling.cpp
    queued_runs.cpp
    row_proofs.cpp
    session.cpp
    variants.cpp
    verification.cpp
  USES keel_compiler keel_cpu keel_cuda keel_frontend keel_runtime keel_tuning keel_verify)
target_include_directories(keel_session PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(keel_session PUBLIC KEELRT_VERSION="${PROJECT_VERSION}")

# These are libraries of their own, so that the one above links without ONNX.
keel_layer(session_onnx
  SOURCES onnx/callback_kernel.cpp onnx/import_alone.cpp onnx/model_file.cpp onnx/onnx_source.cpp onnx/overrides.cpp
  USES keel_archive keel_piecewise keel_session)
keel_layer(session_build SOURCES build/build_request.cpp build/tune_session.cpp USES keel_archive keel_session)
