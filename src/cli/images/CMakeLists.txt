find_package(JPEG REQUIRED)
find_library(KEELRT_PNG_LIBRARY libpng16.a REQUIRED)

keel_layer(pictures SOURCES jpeg.cpp orientation.cpp png.cpp preparer.cpp resize.cpp
           USES keel_base JPEG::JPEG ${KEELRT_PNG_LIBRARY} ZLIB::ZLIB)

target_sources(keelrt_cli PRIVATE command.cpp folder.cpp pipeline.cpp results.cpp rows.cpp settings.cpp verdict.cpp)
target_link_libraries(keelrt_cli PRIVATE keel_pictures)
