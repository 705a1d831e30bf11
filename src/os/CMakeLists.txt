# The calls of the operating system. They and base use each other, so they are one library.
target_sources(keel_base PRIVATE memory.cpp proc_text.cpp trace.cpp)

set(system_parts cpu file folder host job_files library local_time main mapped_file pages path terminal thread_text)
set(probe_parts child processes)
if(WIN32)
  set(prefix windows/)
  list(APPEND system_parts system topology)
  # As an object, since GoogleTest and the C++ library are linked after this layer and need it too.
  add_library(keel_clock OBJECT windows/clock.cpp)
  target_include_directories(keel_clock PRIVATE ${PROJECT_SOURCE_DIR}/src)
  set(steady_clock _ZNSt6chrono3_V212steady_clock3nowEv)
  target_compile_definitions(keel_clock PRIVATE KEEL_STEADY_CLOCK="${steady_clock}")
  target_link_libraries(keel_base INTERFACE $<TARGET_OBJECTS:keel_clock>)
  target_link_options(keel_base INTERFACE LINKER:--wrap=${steady_clock})
  add_dependencies(keel_base keel_clock)
else()
  set(prefix linux/)
  list(APPEND system_parts cgroup proc_files program serving shared_memory shared_name threads)
endif()
list(TRANSFORM system_parts REPLACE ".+" "${prefix}\\0.cpp")
list(TRANSFORM probe_parts REPLACE ".+" "${prefix}\\0.cpp")
target_sources(keel_base PRIVATE ${system_parts})
# What only diagnostics ask of the system. The library does not link it.
keel_layer(os_probes EFFORT cold SOURCES ${probe_parts} USES keel_base)

if(KEEL_ARM64)
  target_sources(keel_base PRIVATE processor_arm64.cpp)
else()
  target_sources(keel_base PRIVATE processor_x86.cpp)
endif()

# NVTX is a header too: a profiler brings the code.
find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h REQUIRED HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include targets/x86_64-linux/include)
set_source_files_properties(trace.cpp TARGET_DIRECTORY keel_base PROPERTIES COMPILE_OPTIONS "-isystem;${NVTX_INCLUDE_DIR}")
