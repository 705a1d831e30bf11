# The C++ tests. Each is one program in bin/, which runs anywhere together with lib/.

include(GoogleTest.cmake)

add_library(keel_test_support STATIC support/array.cpp)
target_include_directories(keel_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(keel_test_support PUBLIC keel_base)

add_library(keel_nvtx_listener MODULE support/nvtx_listener.c)
target_include_directories(keel_nvtx_listener SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})

# The tests of `doctor` compile this themselves. The target gives clang-tidy its options; nvml.h lies beside NVTX.
add_library(keel_mock_nvidia OBJECT EXCLUDE_FROM_ALL cli/mock_nvidia.c)
target_include_directories(keel_mock_nvidia SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})

# keel_test(NAME SOURCES file... [USES target...]) declares the program keel_NAME_test. Its files hold only cases, which
# take far longer to optimise than to run.
function(keel_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(keel_${name}_test ${arg_SOURCES})
  keel_effort(keel_${name}_test test)
  target_link_libraries(keel_${name}_test PRIVATE ${arg_USES} keel_test_support GTest::gtest_main)
endfunction()

# GoogleTest's summary when nothing passed and nothing failed.
set(all_skipped "PASSED  . 0 tests[^F]*SKIPPED  ?. [0-9]+ tests?[.]\n$")

# keel_gpu_test(NAME) gives CTest the GPU cases of that program.
function(keel_gpu_test name)
  add_test(NAME ${name}_cuda COMMAND keel_${name}_test --gtest_filter=*cuda* --gtest_brief=1)
  set_tests_properties(${name}_cuda PROPERTIES LABELS gpu SKIP_REGULAR_EXPRESSION ${all_skipped})
endfunction()

add_subdirectory(backend)
add_subdirectory(unit)
if(CMAKE_CROSSCOMPILING)
  return()
endif()
add_subdirectory(api)
add_subdirectory(fuzz)
if(KEELRT_CUDA)
  add_subdirectory(simulator)
endif()
if(TARGET keelrt_server)
  add_subdirectory(server)
endif()
