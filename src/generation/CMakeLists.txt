find_package(nlohmann_json CONFIG REQUIRED)

keel_layer(generation EFFORT client
  SOURCES config.cpp decoder.cpp generator.cpp sampler.cpp
  USES keel_session_onnx nlohmann_json::nlohmann_json)
