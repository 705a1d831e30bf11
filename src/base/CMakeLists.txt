# nanobind asks for the flag later, which would change every command at the second configure and rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

keel_layer(base
  SOURCES
    cancel.cpp
    dtype.cpp
    format.cpp
    hash.cpp
    os_cgroup.cpp
    os_cpu.cpp
    os_file.cpp
    os_job_files.cpp
    os_library.cpp
    os_mapped_file.cpp
    os_main.cpp
    os_memory.cpp
    os_pages.cpp
    os_path.cpp
    os_program.cpp
    os_shared_memory.cpp
    os_shared_name.cpp
    os_terminal.cpp
    os_thread_text.cpp
    os_trace.cpp
    os_threads.cpp
    scalar_names.cpp
    tensor.cpp
    thread_pool.cpp
    unicode.cpp
  USES Threads::Threads ${CMAKE_DL_LIBS})

# What only diagnostics ask of the system. The library does not link it.
keel_layer(os_probes EFFORT cold SOURCES os_child.cpp os_host.cpp os_proc_files.cpp os_proc_text.cpp os_processes.cpp
           USES keel_base)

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
