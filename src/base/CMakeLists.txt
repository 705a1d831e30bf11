# nanobind asks for the flag later, which would change every command at the second configure and rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

keel_layer(base EFFORT kernels
  SOURCES
    cancel.cpp
    dtype.cpp
    format.cpp
    hash.cpp
    os_file_copy.cpp
    os_memory.cpp
    os_trace.cpp
    scalar_names.cpp
    tensor.cpp
    thread_pool.cpp
    unicode.cpp
  USES Threads::Threads ${CMAKE_DL_LIBS})

# What only diagnostics ask of the system. The library does not link it.
keel_layer(os_probes EFFORT cold SOURCES os_proc_text.cpp USES keel_base)

set(system_parts cpu file folder job_files library main mapped_file pages path terminal thread_text)
set(probe_parts child host processes)
if(WIN32)
  set(prefix os_windows/)
  list(APPEND system_parts system topology)
  # As an object, since GoogleTest and the C++ library are linked after this layer and need it too.
  add_library(keel_clock OBJECT os_windows/clock.cpp)
  target_include_directories(keel_clock PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set(steady_clock _ZNSt6chrono3_V212steady_clock3nowEv)
  target_compile_definitions(keel_clock PRIVATE KEEL_STEADY_CLOCK="${steady_clock}")
  target_link_libraries(keel_base INTERFACE $<TARGET_OBJECTS:keel_clock>)
  target_link_options(keel_base INTERFACE LINKER:--wrap=${steady_clock})
  add_dependencies(keel_base keel_clock)
else()
  set(prefix os_)
  list(APPEND system_parts cgroup program serving shared_memory shared_name threads)
  list(APPEND probe_parts proc_files)
endif()
list(TRANSFORM system_parts REPLACE ".+" "${prefix}\\0.cpp")
list(TRANSFORM probe_parts REPLACE ".+" "${prefix}\\0.cpp")
target_sources(keel_base PRIVATE ${system_parts})
target_sources(keel_os_probes PRIVATE ${probe_parts})

if(KEEL_ARM64)
  target_sources(keel_base PRIVATE os_processor_arm64.cpp)
else()
  target_sources(keel_base PRIVATE os_processor_x86.cpp)
endif()

# Used as a header, so nothing of it is needed at run time. Checksums cover whole models, so even a debug build optimises it.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
set_source_files_properties(hash.cpp PROPERTIES INCLUDE_DIRECTORIES ${XXHASH_INCLUDE_DIR} COMPILE_OPTIONS -O3
                            SKIP_PRECOMPILE_HEADERS ON)

# NVTX is a header too: a profiler brings the code.
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h REQUIRED HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include targets/x86_64-linux/include)
set_source_files_properties(os_trace.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${NVTX_INCLUDE_DIR}")
