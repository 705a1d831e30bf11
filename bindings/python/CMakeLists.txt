# Stages the package in BUILD/python/keelrt. One binary serves Python 3.12 and later.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule NumPy)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)
find_package(dlpack CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/keelrt)

nanobind_add_module(keelrt_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  arrays.cpp
  building.cpp
  device_tensor.cpp
  dlpack.cpp
  engine.cpp
  generator.cpp
  inputs.cpp
  module.cpp
  operators.cpp
  profile_events.cpp
  providers.cpp
  runs.cpp
  threads.cpp
  values.cpp)
target_include_directories(keelrt_native PRIVATE ${PROJECT_SOURCE_DIR}/bindings ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keelrt_native PRIVATE keelrt keel_ort_options keel_ort_profile dlpack::dlpack Python::NumPy)
# Most of each file's time goes to nanobind's headers.
set_target_properties(keelrt_native PROPERTIES UNITY_BUILD ${KEELRT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
if(KEELRT_UNITY)
  target_compile_options(keelrt_native PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()
# Keeps the static C++ library from clashing with that of another extension in the process.
target_link_options(keelrt_native PRIVATE LINKER:--exclude-libs,ALL)
keel_survives_fork(keelrt_native)
set_target_properties(keelrt_native PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

add_custom_target(keelrt_python ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory_if_different ${CMAKE_CURRENT_SOURCE_DIR}/keelrt ${package}
  DEPENDS keelrt_native)
if(NOT WIN32)
  # onnxruntime-genai loads ONNX Runtime's C library from this folder of the Python package. It is linked once more for
  # that, without the version in its soname, so that it also stands in for the copy that sherpa-onnx brings.
  add_library(keelrt_capi SHARED $<TARGET_OBJECTS:keelrt_onnxruntime>)
  target_link_libraries(keelrt_capi PRIVATE $<TARGET_PROPERTY:keelrt_onnxruntime,LINK_LIBRARIES>)
  target_link_options(keelrt_capi PRIVATE $<TARGET_PROPERTY:keelrt_onnxruntime,LINK_OPTIONS>)
  set_target_properties(keelrt_capi PROPERTIES
    LINKER_LANGUAGE CXX OUTPUT_NAME onnxruntime LIBRARY_OUTPUT_DIRECTORY ${package}/capi INSTALL_RPATH "$ORIGIN/../lib")
  add_dependencies(keelrt_python keelrt_capi keelrt_onnxruntime)
endif()
