# Compiler settings, and the function that declares one layer of src/.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_DEV "-O0 -DNDEBUG")
# For the short test of the ports. Unlike Dev, it does not optimise even the arithmetic.
set(CMAKE_CXX_FLAGS_UNOPTIMISED "-O0 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  # Without this it passes over files that use a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# A Windows program keeps every function anyway, for its unwinding tables.
if(NOT WIN32)
  add_compile_options(-ffunction-sections -fdata-sections)
endif()
# The binaries must run on machines whose C++ library is older than the compiler's.
add_link_options(-static-libstdc++ -static-libgcc LINKER:--gc-sections LINKER:--as-needed)

include(${CMAKE_CURRENT_LIST_DIR}/Effort.cmake)

# keel_layer(NAME [EFFORT kind] SOURCES file... [USES target...]) declares the static library keel_NAME.
function(keel_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EFFORT" "SOURCES;USES")
  if(NOT arg_EFFORT)
    set(arg_EFFORT hot)
  endif()
  add_library(keel_${name} STATIC ${arg_SOURCES})
  target_include_directories(keel_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(keel_${name} PUBLIC ${arg_USES})
  keel_effort(keel_${name} ${arg_EFFORT})
endfunction()
