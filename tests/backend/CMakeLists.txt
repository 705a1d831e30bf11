# The harness and the oracles.
add_library(keel_conformance STATIC harness.cpp loop_builder.cpp loop_interpreter.cpp oracles.cpp runner.cpp)
keel_effort(keel_conformance kernels)
target_link_libraries(keel_conformance PUBLIC keel_cpu keel_cuda keel_plan keel_test_support GTest::gtest)

keel_test(backend
  SOURCES
    cpu_test.cpp
    fused_product_test.cpp
    integer_test.cpp
    layout_cases.cpp
    loop_cases.cpp
    loop_test.cpp
    product_test.cpp
    row_test.cpp
    selection_test.cpp
    stream_test.cpp
    $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:ptxas_test.cpp>
    $<$<BOOL:${KEELRT_CUDA}>:attention_tactics_test.cpp>
    $<$<BOOL:${KEELRT_CUDA}>:product_tactics_test.cpp>
    $<$<BOOL:${KEELRT_CUDA}>:resizing_test.cpp>
    $<$<BOOL:${KEELRT_CUDA}>:row_tactics_test.cpp>
    $<$<BOOL:${KEELRT_CUDA}>:shared_memory_test.cpp>
  USES keel_conformance)

# In shards, so that CTest can use several cores.
foreach(shard RANGE 3)
  add_test(NAME backend_cpu_${shard} COMMAND keel_backend_test --gtest_filter=*/cpu*)
  set_tests_properties(backend_cpu_${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()
keel_gpu_test(backend)
if(KEELRT_CUDA)
  add_test(NAME backend_resizing COMMAND keel_backend_test --gtest_filter=Resizing.*)
  add_test(NAME backend_shared_memory COMMAND keel_backend_test --gtest_filter=SharedMemory.*)
endif()
add_test(NAME backend_ptxas COMMAND keel_backend_test --gtest_filter=Ptxas.* --gtest_brief=1)
set_tests_properties(backend_ptxas PROPERTIES SKIP_REGULAR_EXPRESSION ${all_skipped})
