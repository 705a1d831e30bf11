find_package(JPEG REQUIRED)
find_library(KEELRT_PNG_LIBRARY libpng16.a REQUIRED)

keel_layer(pictures SOURCES jpeg.cpp orientation.cpp png.cpp preparer.cpp resize.cpp taps.cpp
           USES keel_base JPEG::JPEG ${KEELRT_PNG_LIBRARY} ZLIB::ZLIB)
target_include_directories(keel_pictures SYSTEM PRIVATE ${KEELRT_HIGHWAY_INCLUDE})

target_sources(keelrt_cli PRIVATE command.cpp folder.cpp pipeline.cpp results.cpp rows.cpp settings.cpp verdict.cpp)
target_link_libraries(keelrt_cli PRIVATE keel_pictures)
