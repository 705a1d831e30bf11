find_program(KEELRT_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(KEELRT_NVCC)
  set(has_nvcc ON)
else()
  set(has_nvcc OFF)
endif()
option(KEELRT_CUDA "Build the CUDA back end; needs the CUDA toolkit" ${has_nvcc})

if(NOT KEELRT_CUDA)
  message(STATUS "GPU kernels: none, because KEELRT_CUDA is OFF")
  keel_layer(cuda SOURCES backend_absent.cpp USES keel_plan)
  return()
endif()

set(KEELRT_FATBINS_FROM "" CACHE PATH "A finished build of the same source, whose GPU kernels are to be reused")
if(KEELRT_FATBINS_FROM)
  load_cache(${KEELRT_FATBINS_FROM} READ_WITH_PREFIX their_ KEELRT_CUDA_ARCHS KEELRT_FATBIN_COMPRESSION)
  set(KEELRT_CUDA_ARCHS "${their_KEELRT_CUDA_ARCHS}" CACHE STRING "" FORCE)
  set(KEELRT_FATBIN_COMPRESSION "${their_KEELRT_FATBIN_COMPRESSION}" CACHE STRING "" FORCE)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/CudaArchitectures.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/CudaKernels.cmake)

keel_layer(cuda
  SOURCES
    backend.cpp
    device/device.cpp
    device/driver.cpp
    device/driver_versions.cpp
    device/gpu.cpp
    device/graph.cpp
    device/staging.cpp
    device/stream.cpp
    gpus.cpp
    loops/arguments.cpp
    loops/body_writer.cpp
    loops/kernel_writer.cpp
    loops/math_library.cpp
    loops/memory_code.cpp
    loops/program_kernel.cpp
    loops/ptx_writer.cpp
    loops/scalar_code.cpp
    loops/schedule.cpp
    loops/value.cpp
    ops/concat.cpp
    ops/depthwise.cpp
    ops/experts.cpp
    ops/group_norm.cpp
    ops/linear_attention.cpp
    ops/machine.cpp
    ops/plain_matmul.cpp
    ops/recurrent.cpp
    ops/rows.cpp
    ops/selection.cpp
    ops/simple_kernel.cpp
    ops/kernel_loader.cpp
    patterns/cached_attention.cpp
    patterns/dense_blocks.cpp
    patterns/dequantised_weights.cpp
    patterns/experts.cpp
    patterns/linear_attention.cpp
    patterns/long_concats.cpp
    patterns/neighbours.cpp
    patterns/odd_products.cpp
    patterns/patterns.cpp
    patterns/projections.cpp
    patterns/recurrent.cpp
    patterns/rotary.cpp
    patterns/row_steps.cpp
    patterns/scaled_weights.cpp
    patterns/separable_bias.cpp
    patterns/stem.cpp
    patterns/stored_weights.cpp
    patterns/upsampling.cpp
    patterns/widen.cpp
    sharing.cpp
  USES keel_compiler keel_nvidia)
target_include_directories(keel_cuda SYSTEM PUBLIC ${KEELRT_CUDA_INCLUDE})

foreach(family concat depthwise depthwise_tiles group_norm linear_attention merged_groups recurrent rows
    scan scatter sort nms)
  keel_cuda_kernels(${family} SOURCE kernels/${family}.cu TIERS fma)
endforeach()
keel_cuda_kernels(plain_matmul SOURCE kernels/plain_matmul.cu TIERS fma mma)
keel_cuda_kernels(probes SOURCE kernels/probes.cu TIERS fma mma75 mma hopper)

# Matmul, convolution and attention.
target_sources(keel_cuda PRIVATE
  ops/attention.cpp
  ops/attention_launch.cpp
  ops/attention_problem.cpp
  ops/cache_eviction.cpp
  ops/cached_attention.cpp
  ops/gemv.cpp
  ops/gemv_geometry.cpp
  ops/image_conv.cpp
  ops/merged_groups.cpp
  ops/packed_product.cpp
  ops/product.cpp
  ops/product_cost.cpp
  ops/product_maps.cpp
  ops/product_problem.cpp
  ops/product_quantisation.cpp
  ops/product_tactics.cpp
  ops/unpacking_product.cpp
  ops/split_attention.cpp
  ops/wgmma_unpacking.cpp)
keel_cuda_kernels(product SOURCE kernels/product/fma.cu TIERS fma)
keel_cuda_kernels(product SOURCE kernels/product/turing.cu TIERS mma75 CUTLASS)
keel_cuda_kernels(product SOURCE kernels/product/mma.cu TIERS mma CUTLASS)
keel_cuda_kernels(product_int8 SOURCE kernels/product/mma_i8.cu TIERS mma CUTLASS)
keel_cuda_kernels(gemv SOURCE kernels/gemv/fma.cu TIERS fma)
keel_cuda_kernels(gemv SOURCE kernels/gemv/mma.cu TIERS mma75 mma)
keel_cuda_kernels(unpack SOURCE kernels/gemv/unpack_hopper.cu TIERS hopper CUTLASS)
keel_cuda_kernels(unpack SOURCE kernels/gemv/unpack_fma.cu TIERS fma)
keel_cuda_kernels(unpack SOURCE kernels/gemv/unpack_mma.cu TIERS mma75 mma CUTLASS)
keel_cuda_kernels(unpack_float32 SOURCE kernels/gemv/unpack_f32.cu TIERS mma CUTLASS)
keel_cuda_kernels(expand SOURCE kernels/gemv/expand.cu TIERS fma)
keel_cuda_kernels(experts SOURCE kernels/experts/fma.cu TIERS fma)
keel_cuda_kernels(experts SOURCE kernels/experts/mma.cu TIERS mma75 mma)
keel_cuda_kernels(routing SOURCE kernels/experts/routing.cu TIERS fma)
keel_cuda_kernels(image_conv SOURCE kernels/image_conv.cu TIERS mma CUTLASS)
keel_cuda_kernels(triple SOURCE kernels/product/triple.cu TIERS mma CUTLASS)
keel_cuda_kernels(split_int8 SOURCE kernels/product/split_i8.cu TIERS hopper CUTLASS)
# Each is compiled without and with late residuals; kernels/product/activation.cuh says why.
function(keel_hopper_products family source)
  keel_cuda_kernels(${family} SOURCE ${source} TIERS hopper CUTLASS OPTIONS -DKEEL_NO_LATE_RESIDUALS)
  keel_cuda_kernels(late_${family} SOURCE ${source} TIERS hopper CUTLASS)
endfunction()
keel_hopper_products(split kernels/product/split.cu)
keel_hopper_products(stream_float16 kernels/product/stream_f16.cu)
keel_hopper_products(stream_bfloat16 kernels/product/stream_bf16.cu)
keel_hopper_products(stream_float32 kernels/product/stream_tf32.cu)
keel_cuda_kernels(rowwise SOURCE kernels/product/rowwise_mma.cu TIERS mma CUTLASS OPTIONS -DKEEL_ROW_STEPS)
keel_cuda_kernels(rowwise_float16 SOURCE kernels/product/rowwise_hopper.cu TIERS hopper CUTLASS
                  OPTIONS -DKEEL_ROW_STEPS -DKEEL_TYPE=F16)
keel_cuda_kernels(rowwise_bfloat16 SOURCE kernels/product/rowwise_hopper.cu TIERS hopper CUTLASS
                  OPTIONS -DKEEL_ROW_STEPS -DKEEL_TYPE=BF16)
keel_cuda_kernels(stream_int8 SOURCE kernels/product/stream_i8.cu TIERS hopper CUTLASS)
keel_cuda_kernels(key_ranges SOURCE kernels/attention/key_ranges.cu TIERS fma)
keel_cuda_kernels(cache_eviction SOURCE kernels/attention/cache_eviction.cu TIERS fma)
keel_cuda_kernels(cache_update SOURCE kernels/attention/cache_update.cu TIERS fma)
keel_cuda_kernels(split_attention SOURCE kernels/attention/split_fma.cu TIERS fma)
keel_cuda_kernels(split_attention SOURCE kernels/attention/split_mma.cu TIERS mma CUTLASS)
keel_cuda_kernels(attention_float32 SOURCE kernels/attention/flash_f32.cu TIERS mma CUTLASS)
keel_cuda_kernels(attention SOURCE kernels/attention/flash_turing.cu TIERS mma75 CUTLASS)
keel_cuda_kernels(attention SOURCE kernels/attention/flash.cu TIERS mma CUTLASS)
keel_cuda_kernels(attention SOURCE kernels/attention/flash_hopper.cu TIERS hopper CUTLASS)

keel_cuda_embed(keel_cuda)

add_executable(keel_tactics EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/kernels/tactics.cpp)
target_link_libraries(keel_tactics PRIVATE keel_cuda)

# The writers of PTX have a Value and an Operand of their own, which would hide the IR's from the patterns in one file.
get_target_property(sources keel_cuda SOURCES)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP main)
list(FILTER sources INCLUDE REGEX "(^|/)loops/|ops/kernel_loader")
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP loops)
set_target_properties(keel_cuda PROPERTIES UNITY_BUILD_MODE GROUP)
