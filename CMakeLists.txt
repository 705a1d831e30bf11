cmake_minimum_required(VERSION 3.25)
project(keelrt VERSION 0.1.0 LANGUAGES C CXX)

option(KEELRT_TESTS "Build the tests" OFF)
option(KEELRT_PYTHON "Build the Python package" ON)
option(KEELRT_UNITY "Compile each target as one file: quicker from nothing, slower after an edit" OFF)
set(KEELRT_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(cmake/Layers.cmake)
include(cmake/Platform.cmake)

if(KEELRT_SANITIZE)
  add_compile_options(-O1 -fsanitize=${KEELRT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${KEELRT_SANITIZE})
  add_compile_definitions(KEEL_SANITIZED)
endif()

foreach(folder base os nvidia shape ir reference frontend onnx compiler/passes plan compiler runtime piecewise tuning archive
               verify backends/cpu backends/cuda session generation api tools/common tools/diagnose tools/images tools/cli)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(bindings/ort_options)
add_subdirectory(bindings/ort_profile)
add_subdirectory(bindings/onnxruntime_c)

include(cmake/Network.cmake)
if(KEELRT_SERVER)
  add_subdirectory(src/tools/kserve)
  add_subdirectory(src/tools/server)
  add_subdirectory(src/tools/perf)
endif()

if(KEELRT_PYTHON)
  add_subdirectory(bindings/python)
endif()

include(cmake/Install.cmake)

if(KEELRT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
