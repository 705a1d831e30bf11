# What Arm64 and cross-compiling need beyond Layers.cmake. It changes nothing for Linux on x86-64.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(KEEL_ARM64 ON)
  # As on x86-64, so that both give the same answers.
  add_compile_options(-fsigned-char -ffp-contract=off -Wno-psabi)
endif()

# Compiled libraries come from the port's folder. Those that are only headers come from the native environment.
if(KEEL_PORT_LIBRARIES)
  list(PREPEND CMAKE_PREFIX_PATH ${KEEL_PORT_LIBRARIES})
  include_directories(BEFORE SYSTEM ${KEEL_PORT_LIBRARIES}/include)
endif()

# keel_resident_library(TARGET VERSION_SCRIPT) makes a shared library export only its API, and never be unloaded.
function(keel_resident_library target version_script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete)
endfunction()
