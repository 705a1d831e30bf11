# How hard the compiler works on each target. Most of a file's time would otherwise go to the standard headers and to
# inlining code that runs once.

set(keel_standard_headers
  algorithm array atomic bit charconv chrono cmath cstdint cstring deque filesystem format functional limits map memory
  mutex numbers numeric optional ranges set span stdexcept string string_view unordered_map utility variant vector)
list(TRANSFORM keel_standard_headers REPLACE ".+" "<\\0>")

# For each kind of code: its options, and the headers that are precompiled with them beside the standard ones.
set(keel_options_kernels $<$<CONFIG:Dev>:-O2>)
set(keel_options_cold $<$<CONFIG:Release>:-Os>)
set(keel_options_client ${keel_options_cold})
set(keel_headers_client <fstream> <thread> <nlohmann/json.hpp>)
set(keel_options_test -O0)
set(keel_headers_test <random> <gtest/gtest.h>)

# KEELRT_UNITY leaves these out. The system's macros must stay in the files that ask for them, and the files of CPU
# kernels and of their tests repeat one set of names.
set(keel_compiled_apart keel_base keel_cpu keel_backend_test)

# keel_effort(TARGET KIND), where KIND is `hot`, `kernels` (hot, and optimised in the `dev` preset too), `cold` (runs
# once), `client` (cold, and uses JSON) or `test`.
# A file with an -O option of its own needs SKIP_PRECOMPILE_HEADERS.
function(keel_effort target kind)
  set(headers keel_precompiled_${kind})
  # A precompiled header serves only files with the same options.
  set(options -fPIC -pthread ${keel_options_${kind}})
  if(NOT TARGET ${headers})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
    add_library(${headers} OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
    target_compile_options(${headers} PRIVATE ${options})
    find_path(KEELRT_JSON_INCLUDE nlohmann/json.hpp REQUIRED)
    target_include_directories(${headers} SYSTEM PRIVATE ${KEELRT_JSON_INCLUDE})
    if(kind STREQUAL "test")
      target_link_libraries(${headers} PRIVATE GTest::gtest)
    endif()
    target_precompile_headers(${headers} PRIVATE ${keel_standard_headers} ${keel_headers_${kind}})
  endif()
  target_compile_options(${target} PRIVATE ${options})
  target_precompile_headers(${target} REUSE_FROM ${headers})
  if(KEELRT_UNITY AND NOT target IN_LIST keel_compiled_apart)
    # All files at once: in batches, a new file would bring others together and make their names clash.
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # GCC takes the included files for headers, whose classes should hold no private type.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  endif()
endfunction()
