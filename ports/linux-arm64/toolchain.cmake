set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(KEEL_PORT linux-arm64)
set(keel_triple aarch64-conda-linux-gnu)
include(${CMAKE_CURRENT_LIST_DIR}/../Cross.cmake)

set(KEEL_PORT_LIBRARIES ${keel_port}/libraries)
