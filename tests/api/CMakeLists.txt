find_package(Python 3.12 REQUIRED COMPONENTS Interpreter)

set(networks ${CMAKE_CURRENT_SOURCE_DIR}/../models)
set(models classifier.onnx encoder.onnx detector.onnx recurrence.onnx affine.onnx growing.onnx values.onnx
  quantised.onnx with_default.onnx cache.onnx counter.onnx custom.onnx functions.onnx genai_config.json)
list(TRANSFORM models PREPEND ${runtime_folder}/)
add_custom_command(
  OUTPUT ${models}
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${networks}
          ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/save_models.py ${runtime_folder}
  DEPENDS save_models.py ${networks}/networks.py ${networks}/graphs.py
  COMMENT "Saving the models of the API tests")

keel_test(api
  SOURCES api_test.cpp fixture.cpp from_c.c generate_test.cpp operators_test.cpp process_test.cpp queue_test.cpp
          resilience_test.cpp values_test.cpp watch.cpp wrapper_test.cpp ${models}
  USES keelrt)
set_target_properties(keel_api_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF ENABLE_EXPORTS ON)
set_source_files_properties(from_c.c PROPERTIES COMPILE_OPTIONS -pedantic-errors SKIP_PRECOMPILE_HEADERS ON)

add_test(NAME api COMMAND keel_api_test --gtest_filter=-*cuda*)
keel_gpu_test(api)
