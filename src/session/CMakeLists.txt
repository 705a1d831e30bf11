keel_layer(session
  SOURCES
    arguments.cpp
    build/build_request.cpp
    build/tune_session.cpp
    device_limits.cpp
    gpu_budget.cpp
    import_alone.cpp
    io/call.cpp
    io/copier.cpp
    io/inferred_outputs.cpp
    io/input_parts.cpp
    io/input_specs.cpp
    io/output_memory.cpp
    io/output_parts.cpp
    io/signature.cpp
    io/value_signature.cpp
    operator_needs.cpp
    operators/call.cpp
    operators/kernel.cpp
    options.cpp
    overrides.cpp
    plan_sizes.cpp
    profiling.cpp
    queued_runs.cpp
    row_proofs.cpp
    session.cpp
    source.cpp
    variants.cpp
    verification.cpp
  USES keel_archive keel_compiler keel_cpu keel_cuda keel_onnx keel_piecewise keel_runtime keel_tuning keel_verify)
target_include_directories(keel_session PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(keel_session PUBLIC KEELRT_VERSION="${PROJECT_VERSION}")
