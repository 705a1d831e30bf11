# What Arm64, Windows and cross-compiling need beyond Layers.cmake. It changes nothing for Linux on x86-64.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(KEEL_ARM64 ON)
  # As on x86-64, so that both give the same answers.
  add_compile_options(-fsigned-char -ffp-contract=off -Wno-psabi)
endif()

if(WIN32)
  # GCC cannot align the stack for AVX on Windows, yet spills vectors as if it had (its bug 54412). The assembler makes
  # those moves unaligned ones, which are as fast.
  add_compile_options(-Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  add_compile_definitions(_WIN32_WINNT=0x0A00 NTDDI_VERSION=0x0A000006)  # Windows 10, 1809
  add_link_options(-static LINKER:--no-insert-timestamp)
  # As much stack as under Linux.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--stack,8388608")
  # Import libraries have the names that Microsoft's tools expect, and MinGW finds those too.
  set(CMAKE_IMPORT_LIBRARY_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib)
endif()

# Compiled libraries come from the port's folder. Those that are only headers come from the native environment.
if(KEEL_PORT_LIBRARIES)
  list(PREPEND CMAKE_PREFIX_PATH ${KEEL_PORT_LIBRARIES})
  include_directories(BEFORE SYSTEM ${KEEL_PORT_LIBRARIES}/include)
endif()

# keel_resident_library(TARGET VERSION_SCRIPT) makes a shared library export only its API, and never be unloaded.
function(keel_resident_library target version_script)
  if(WIN32)
    target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src/os/windows/resident.cpp)
  else()
    target_link_options(${target} PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete)
  endif()
endfunction()

# keel_survives_fork(TARGET) keeps a shared library's locks from being held in the child of a fork. A sanitizer puts its
# own functions in the place of those that this wraps.
function(keel_survives_fork target)
  if(WIN32 OR KEELRT_SANITIZE)
    return()
  endif()
  target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src/os/linux/fork_gate.cpp)
  set(wrapped pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock __cxa_guard_acquire __cxa_guard_release
              __cxa_guard_abort dl_iterate_phdr pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_rwlock_unlock)
  list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
  target_link_options(${target} PRIVATE ${wrapped})
endfunction()
