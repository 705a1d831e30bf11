# ONNX Runtime's C API over KeelRT's. It has a folder of its own, so that no program finds it unasked.

add_library(keelrt_onnxruntime SHARED
  containers.cpp
  custom_ops.cpp
  environment.cpp
  io_binding.cpp
  kernels.cpp
  memory.cpp
  metadata.cpp
  op_schema.cpp
  options.cpp
  profile.cpp
  providers.cpp
  run.cpp
  session.cpp
  table.cpp
  types.cpp
  values.cpp)
target_include_directories(keelrt_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR}/bindings)
target_link_libraries(keelrt_onnxruntime PRIVATE keelrt keel_base keel_ort_options keel_ort_profile)
keel_effort(keelrt_onnxruntime client)
set_target_properties(keelrt_onnxruntime PROPERTIES
  OUTPUT_NAME onnxruntime SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/keelrt-onnxruntime
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/keelrt-onnxruntime)
if(WIN32)
  set_target_properties(keelrt_onnxruntime PROPERTIES PREFIX "")
endif()

# A program that was linked to ONNX Runtime starts only if the library has a version node named after that release.
# The nodes are empty and the functions have no version, so they serve every release.
set(version_script "VERS_1 { local: _*; };\n")
foreach(minor RANGE 0 63)
  foreach(patch RANGE 0 7)
    string(APPEND version_script "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT exports.map CONTENT "${version_script}")
# It is never unloaded, since a thread of RunAsync may outlive the call that reports its result.
keel_resident_library(keelrt_onnxruntime ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
target_link_options(keelrt_onnxruntime PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
keel_survives_fork(keelrt_onnxruntime)
