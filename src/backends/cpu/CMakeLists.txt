set(KEELRT_CPU_ISAS "avx2;avx512" CACHE STRING
    "The instruction sets to build CPU kernels for, besides baseline x86-64, or auto for this machine's")
if(KEELRT_CPU_ISAS STREQUAL "auto")
  # AVX2 is always built, since tests force it on machines that have more.
  set(KEELRT_CPU_ISAS avx2)
  file(STRINGS /proc/cpuinfo has_avx512 REGEX "^flags.* avx512f" LIMIT_COUNT 1)
  if(has_avx512)
    list(APPEND KEELRT_CPU_ISAS avx512)
  endif()
endif()

# Only Highway's headers are used, so the library is not needed at run time.
find_path(KEELRT_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
find_path(KEELRT_POCKETFFT_INCLUDE pocketfft.h PATH_SUFFIXES share/keelrt-pocketfft NO_CMAKE_FIND_ROOT_PATH
          DOC "The folder of pocketfft's C++ header, named pocketfft.h")
if(NOT KEELRT_POCKETFFT_INCLUDE)
  message(FATAL_ERROR
          "pocketfft was not found. Run `. scripts/env.sh`, which fetches it, or set KEELRT_POCKETFFT_INCLUDE.")
endif()

keel_layer(cpu EFFORT kernels
  SOURCES
    backend.cpp
    device/device.cpp
    device/weight_pool.cpp
    loops/byte_table.cpp
    loops/interpreter.cpp
    loops/nest.cpp
    loops/schedule.cpp
    loops/subnormals.cpp
    ops/attention.cpp
    ops/cache_eviction.cpp
    ops/cached_attention.cpp
    ops/depthwise.cpp
    ops/direct.cpp
    ops/experts.cpp
    ops/filter.cpp
    ops/forest.cpp
    ops/fourier.cpp
    ops/gemm.cpp
    ops/group_norm.cpp
    ops/indexing.cpp
    ops/integer.cpp
    ops/integer_depthwise.cpp
    ops/integer_winograd.cpp
    ops/online_attention.cpp
    ops/packed_int8.cpp
    ops/packed_matmul.cpp
    ops/patches.cpp
    ops/planar.cpp
    ops/pool.cpp
    ops/product.cpp
    ops/recurrent.cpp
    ops/recurrent_int8.cpp
    ops/rows.cpp
    ops/winograd.cpp
    patterns/cached_attention.cpp
    patterns/col2im.cpp
    patterns/constant_matmuls.cpp
    patterns/conv3d.cpp
    patterns/conv_of_enlarged.cpp
    patterns/dense_blocks.cpp
    patterns/expanded_depthwise.cpp
    patterns/experts.cpp
    patterns/forest.cpp
    patterns/fourier.cpp
    patterns/integer_matmul.cpp
    patterns/linear_attention.cpp
    patterns/log_softmax.cpp
    patterns/packed_int8.cpp
    patterns/packed_weights.cpp
    patterns/patterns.cpp
    patterns/plain_matmul.cpp
    patterns/planar_copy.cpp
    patterns/planar_depthwise.cpp
    patterns/pool.cpp
    patterns/recurrent.cpp
    patterns/shallow_conv.cpp
    patterns/weighted_rows.cpp
  USES keel_compiler)
# Fused multiply-adds appear only where the source asks for them.
target_compile_options(keel_cpu PRIVATE -ffp-contract=off)

set_source_files_properties(ops/fourier.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${KEELRT_POCKETFFT_INCLUDE}")
# These loops are plain C++, for the compiler to vectorise.
set_source_files_properties(kernels/element_table.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
set_source_files_properties(ops/indexing.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math"
                            SKIP_PRECOMPILE_HEADERS ON)

set(highway_target_baseline HWY_SSE2)
set(highway_target_avx2 HWY_AVX2)
set(highway_target_avx512 HWY_AVX3)
if(KEEL_ARM64)
  # NEON has one width.
  set(highway_target_baseline HWY_NEON_WITHOUT_AES)
  set(KEELRT_CPU_ISAS "")
endif()
foreach(isa baseline ${KEELRT_CPU_ISAS})
  if(NOT DEFINED highway_target_${isa})
    message(FATAL_ERROR "KEELRT_CPU_ISAS names \"${isa}\"; the choices are avx2 and avx512")
  endif()
  # No -m flags: kernels/simd/vector.h says why.
  add_library(keel_cpu_${isa} OBJECT
    kernels/attention_table.cpp kernels/blockwise_table.cpp
    kernels/element_table.cpp kernels/integer_table.cpp kernels/recurrent_table.cpp kernels/table.cpp)
  target_include_directories(keel_cpu_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(keel_cpu_${isa} SYSTEM PRIVATE ${KEELRT_HIGHWAY_INCLUDE})
  target_compile_definitions(keel_cpu_${isa} PRIVATE
    HWY_BASELINE_TARGETS=${highway_target_${isa}} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES
    HWY_IS_DEBUG_BUILD=0 KEEL_KERNELS=${isa}_kernels KEEL_ELEMENTS=${isa}_elements
    KEEL_ATTENTION=${isa}_attention KEEL_RECURRENT=${isa}_recurrent)
  target_compile_options(keel_cpu_${isa} PRIVATE ${keel_options_kernels} -ffp-contract=off)
  target_sources(keel_cpu PRIVATE $<TARGET_OBJECTS:keel_cpu_${isa}>)
  string(TOUPPER ${isa} upper)
  set_property(SOURCE backend.cpp APPEND PROPERTY COMPILE_DEFINITIONS KEEL_HAS_${upper})
endforeach()

add_executable(keel_calls EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/studies/calls.c)
target_include_directories(keel_calls PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(keel_calls PRIVATE ${CMAKE_DL_LIBS})
