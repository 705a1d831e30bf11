# ONNX Runtime's providers and their options, for both the C API and the Python package.
keel_layer(ort_options EFFORT cold
           SOURCES default_precision.cpp option_table.cpp provider_options.cpp provider_order.cpp session_config.cpp
           USES keelrt keel_base)
target_include_directories(keel_ort_options PUBLIC ${PROJECT_SOURCE_DIR}/bindings)
