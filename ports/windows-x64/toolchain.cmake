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

# libtiff and libwebp come only as DLLs, which go beside the command with all that they need but the Visual C++
# runtime, which KeelRT has no licence to pass on. A release fails if one is missing here.
set(KEELRT_TIFF_LIBRARY ${KEEL_PORT_LIBRARIES}/lib/tiff.lib)
set(KEELRT_WEBP_LIBRARY ${KEEL_PORT_LIBRARIES}/lib/libwebp.lib)
set(KEELRT_WEBP_DEMUX_LIBRARY ${KEEL_PORT_LIBRARIES}/lib/libwebpdemux.lib)
set(KEEL_PORT_BUNDLE tiff libwebp libwebpdemux libsharpyuv Lerc deflate jpeg8 liblzma zlib zstd)
list(TRANSFORM KEEL_PORT_BUNDLE REPLACE ".+" "${KEEL_PORT_LIBRARIES}/bin/\\0.dll")
