# Stages the package in BUILD/python/keelrt.
find_package(dlpack CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/keelrt)
set(sources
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

include(${PROJECT_SOURCE_DIR}/cmake/PythonModules.cmake)
keel_python_modules(_native ${sources})
foreach(module IN LISTS KEEL_PYTHON_MODULES)
  target_include_directories(${module} PRIVATE ${PROJECT_SOURCE_DIR}/bindings ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${module} PRIVATE keelrt keel_ort_options keel_ort_profile dlpack::dlpack)
  keel_survives_fork(${module})
  set_target_properties(${module} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
endforeach()

add_custom_target(keelrt_python ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory_if_different ${CMAKE_CURRENT_SOURCE_DIR}/keelrt ${package}
  DEPENDS ${KEEL_PYTHON_MODULES})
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
