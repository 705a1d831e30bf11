# The environment's Clang, which has libFuzzer, over its GCC's C++ library. scripts/env.sh sets KEELRT_ENV.
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET x86_64-conda-linux-gnu)
  set(CMAKE_${language}_COMPILER_EXTERNAL_TOOLCHAIN $ENV{KEELRT_ENV})
  set(CMAKE_${language}_FLAGS_INIT --sysroot=$ENV{KEELRT_ENV}/x86_64-conda-linux-gnu/sysroot)
endforeach()
set(CMAKE_C_COMPILER $ENV{KEELRT_ENV}/bin/clang-22)
set(CMAKE_CXX_COMPILER $ENV{KEELRT_ENV}/bin/clang++-22)
# nvcc does not accept this Clang.
set(CMAKE_CUDA_HOST_COMPILER $ENV{KEELRT_ENV}/bin/x86_64-conda-linux-gnu-g++)
