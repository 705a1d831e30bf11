# nanobind asks for the flag later, which would change every command at the second configure and rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

keel_layer(base
  SOURCES
    cancel.cpp
    dtype.cpp
    format.cpp
    os_cgroup.cpp
    os_cpu.cpp
    os_library.cpp
    os_mapped_file.cpp
    os_memory.cpp
    scalar_names.cpp
    tensor.cpp
    thread_pool.cpp
  USES Threads::Threads ${CMAKE_DL_LIBS})
