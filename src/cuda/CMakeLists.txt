find_program(KEELRT_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(KEELRT_NVCC)
  set(has_nvcc ON)
else()
  set(has_nvcc OFF)
endif()
option(KEELRT_CUDA "Build the CUDA back end; needs the CUDA toolkit" ${has_nvcc})

if(NOT KEELRT_CUDA)
  message(STATUS "GPU kernels: none, because KEELRT_CUDA is OFF")
  keel_layer(cuda SOURCES target/backend_absent.cpp USES keel_plan)
  return()
endif()

include(${PROJECT_SOURCE_DIR}/cmake/CudaArchitectures.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/CudaKernels.cmake)

keel_layer(cuda
  SOURCES
    device/device.cpp
    device/driver.cpp
    device/gpu.cpp
    device/graph.cpp
    device/staging.cpp
    device/stream.cpp
    target/backend.cpp
    target/machine.cpp
    target/workshop.cpp
  USES keel_plan)
target_include_directories(keel_cuda SYSTEM PUBLIC ${KEELRT_CUDA_INCLUDE})

# Matmul, convolution and attention.
target_sources(keel_cuda PRIVATE target/missing_products.cpp)

keel_cuda_embed(keel_cuda)
