cmake_minimum_required(VERSION 3.25)
project(keelrt VERSION 0.1.0 LANGUAGES C CXX)

option(KEELRT_TESTS "Build the tests" OFF)

include(cmake/Layers.cmake)

foreach(folder base shape ir reference onnx passes plan compiler runtime cpu cuda api cli python)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt)
    add_subdirectory(src/${folder})
  endif()
endforeach()

if(KEELRT_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(tests)
endif()
