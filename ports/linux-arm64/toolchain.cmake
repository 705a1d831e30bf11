set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(KEEL_PORT linux-arm64)
set(keel_triple aarch64-conda-linux-gnu)
include(${CMAKE_CURRENT_LIST_DIR}/../Cross.cmake)

set(KEEL_PORT_LIBRARIES ${keel_port}/libraries)

# The shared libraries of the image formats, and those that they need. A release fails if one is missing here.
set(KEEL_PORT_BUNDLE libjpeg.so.8 libtiff.so.6 libwebp.so.7 libwebpdemux.so.2 libsharpyuv.so.0 libLerc.so.4
    libdeflate.so.0 liblzma.so.5 libz.so.1 libzstd.so.1 libstdc++.so.6 libgcc_s.so.1)
list(TRANSFORM KEEL_PORT_BUNDLE PREPEND ${KEEL_PORT_LIBRARIES}/lib/)
