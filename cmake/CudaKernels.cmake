# Compiles .cu files to compressed fatbins and embeds them. src/backends/cuda/device/images.h declares the result.

set(KEELRT_FATBIN_COMPRESSION size CACHE STRING "How GPU kernels are compressed: none, speed, balance or size")
string(TOLOWER "${KEELRT_FATBIN_COMPRESSION}" KEEL_COMPRESSION)
if(NOT KEEL_COMPRESSION MATCHES "^(none|speed|balance|size)$")
  message(FATAL_ERROR "KEELRT_FATBIN_COMPRESSION is \"${KEELRT_FATBIN_COMPRESSION}\". Use none, speed, balance or size.")
endif()
set(KEEL_COMPRESSION_OPTIONS --compress-mode=${KEEL_COMPRESSION})
if(NOT KEEL_COMPRESSION STREQUAL "none")
  # Without this, only the mode `size` applies to cubins.
  list(APPEND KEEL_COMPRESSION_OPTIONS -Xfatbin=-compress-all)
endif()

if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
set(KEEL_NVCC_COMMAND
  ${CMAKE_CUDA_COMPILER_LAUNCHER} ${KEELRT_NVCC} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -std=c++20 -DNDEBUG
  --expt-relaxed-constexpr -Wno-deprecated-gpu-targets -I${PROJECT_SOURCE_DIR}/src)
set(KEEL_FATBIN_COMMAND ${KEEL_NVCC_COMMAND} -fatbin)
if(CCACHE AND NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(KEEL_FATBIN_COMMAND ${CMAKE_COMMAND} -E env CCACHE_PREFIX=${CMAKE_CURRENT_LIST_DIR}/fatbin.sh CCACHE_DEPEND=1
                          CCACHE_NAMESPACE=fatbin ${CCACHE} ${KEEL_NVCC_COMMAND} -c)
endif()

# keel_cuda_kernels(FAMILY SOURCE file TIERS tier... [CUTLASS] [OPTIONS nvcc-option...])
# Makes one fatbin of the family for each of the tiers that the build holds, with KEEL_TIER defined.
function(keel_cuda_kernels family)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CUTLASS" "SOURCE" "TIERS;OPTIONS")
  cmake_path(ABSOLUTE_PATH arg_SOURCE)
  foreach(tier IN LISTS arg_TIERS)
    if(NOT tier IN_LIST KEEL_CUDA_TIERS)
      continue()
    endif()
    string(TOUPPER ${tier} tier_macro)
    set(options -DKEEL_TIER=KEEL_TIER_${tier_macro} ${arg_OPTIONS})
    if(arg_CUTLASS)
      find_path(KEELRT_CUTLASS_INCLUDE cutlass/cutlass.h REQUIRED)
      list(APPEND options -isystem ${KEELRT_CUTLASS_INCLUDE})
    endif()
    foreach(architecture IN LISTS KEEL_CUBINS_${tier})
      if(NOT KEEL_RUNS_ON_LATER_${tier})
        string(APPEND architecture a)
      endif()
      list(APPEND options -gencode=arch=compute_${architecture},code=sm_${architecture})
    endforeach()
    if(KEEL_PTX_${tier})
      list(APPEND options -gencode=arch=compute_${KEEL_PTX_${tier}},code=compute_${KEEL_PTX_${tier}})
    endif()

    set_property(GLOBAL APPEND PROPERTY KEEL_CUDA_IMAGES ${family}.${tier})
    if(KEELRT_FATBINS_FROM)
      continue()
    endif()
    set(fatbin ${PROJECT_BINARY_DIR}/fatbins/${family}.${tier}.fatbin)
    add_custom_command(
      OUTPUT ${fatbin}
      COMMAND ${KEEL_FATBIN_COMMAND} ${options} ${KEEL_COMPRESSION_OPTIONS}
              -MD -MF ${fatbin}.d ${arg_SOURCE} -o ${fatbin}
      DEPENDS ${arg_SOURCE}
      DEPFILE ${fatbin}.d
      COMMENT "Compiling the ${family} kernels (${tier})"
      VERBATIM)
  endforeach()
endfunction()

# Appends to `assembly` and `embedded` what defines `symbol` as the file's bytes followed by a zero.
macro(keel_embed_file symbol file)
  string(APPEND assembly "KEEL_EMBED(${symbol}, \"${file}\")\n")
  list(APPEND embedded ${file})
endmacro()

# Adds the fatbins of all the families declared so far, and the math library's PTX, to `target`.
function(keel_cuda_embed target)
  set(folder ${PROJECT_BINARY_DIR}/fatbins)
  set(math_source ${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels/math_library.cu)
  add_custom_command(
    OUTPUT ${folder}/math_library.ptx
    COMMAND ${KEEL_NVCC_COMMAND} -arch=compute_${KEEL_OLDEST_ARCHITECTURE} -rdc=true
            -ptx ${math_source} -o ${folder}/math_library.ptx
    DEPENDS ${math_source}
    COMMENT "Compiling the math library of generated kernels"
    VERBATIM)
  set(compiled ${folder})
  if(KEELRT_FATBINS_FROM)
    set(compiled ${KEELRT_FATBINS_FROM}/fatbins)
  endif()
  keel_embed_file(keel_math_library ${compiled}/math_library.ptx)

  get_property(names GLOBAL PROPERTY KEEL_CUDA_IMAGES)
  foreach(name IN LISTS names)
    string(MAKE_C_IDENTIFIER keel_${name} symbol)
    string(REGEX MATCH "(.*)\\.(.*)" _ ${name})
    string(APPEND images "      {\"${CMAKE_MATCH_1}\", *nvidia::tier_named(\"${CMAKE_MATCH_2}\"), ${symbol}},\n")
    keel_embed_file(${symbol} ${compiled}/${name}.fatbin)
  endforeach()
  foreach(tier IN LISTS KEEL_CUDA_TIERS)
    list(JOIN KEEL_CUBINS_${tier} ", " cubins)
    string(APPEND tiers "      {*nvidia::tier_named(\"${tier}\"), {${cubins}}, ${KEEL_PTX_${tier}}},\n")
  endforeach()

  configure_file(${PROJECT_SOURCE_DIR}/src/backends/cuda/device/images.cpp.in ${folder}/images.cpp @ONLY)
  # ccache does not see the files that the assembler includes.
  add_library(${target}_images OBJECT ${folder}/images.cpp ${embedded})
  set_target_properties(${target}_images PROPERTIES CXX_COMPILER_LAUNCHER "" EXPORT_COMPILE_COMMANDS OFF)
  set_source_files_properties(${folder}/images.cpp PROPERTIES OBJECT_DEPENDS "${embedded}")
  target_include_directories(${target}_images PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_images>)
endfunction()
