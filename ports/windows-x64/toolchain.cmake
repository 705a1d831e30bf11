set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(KEEL_PORT windows-x64)
set(keel_triple x86_64-w64-mingw32)
include(${CMAKE_CURRENT_LIST_DIR}/../Cross.cmake)

set(CMAKE_RC_COMPILER ${keel_port}/tools/bin/${keel_triple}-windres)
set(CMAKE_RC_FLAGS_INIT "--preprocessor=${keel_port}/tools/bin/${keel_triple}-cpp")
set(KEEL_PORT_LIBRARIES ${keel_port}/libraries/Library)

# The static libraries. msvc_support.c says why.
set(ZLIB_LIBRARY ${KEEL_PORT_LIBRARIES}/lib/zlibstatic.lib)
set(JPEG_LIBRARY ${KEEL_PORT_LIBRARIES}/lib/jpeg-static.lib)
set(KEELRT_PNG_LIBRARY ${KEEL_PORT_LIBRARIES}/lib/libpng16_static.lib)
