# The events and the file of an ONNX Runtime profile, for both the C API and the Python package.
find_package(nlohmann_json CONFIG REQUIRED)

keel_layer(ort_profile EFFORT client SOURCES events.cpp file.cpp USES keelrt keel_base nlohmann_json::nlohmann_json)
target_include_directories(keel_ort_profile PUBLIC ${PROJECT_SOURCE_DIR}/bindings)
