# What the ports' toolchain files share. scripts/port.sh installs the port in $KEELRT_PORTS, and sets that.

if(NOT DEFINED ENV{KEELRT_PORTS})
  message(FATAL_ERROR "A port is built by scripts/port.sh, which installs its compiler.")
endif()
set(keel_port $ENV{KEELRT_PORTS}/${KEEL_PORT})
set(KEEL_PORT_FOLDER ${keel_port} CACHE INTERNAL "For scripts/package/port_packages.py")

set(CMAKE_C_COMPILER ${keel_port}/tools/bin/${keel_triple}-gcc)
set(CMAKE_CXX_COMPILER ${keel_port}/tools/bin/${keel_triple}-g++)
# GPU code does not depend on the host, so nvcc keeps the native compiler.
set(CMAKE_CUDA_HOST_COMPILER $ENV{KEELRT_ENV}/bin/x86_64-conda-linux-gnu-g++)
