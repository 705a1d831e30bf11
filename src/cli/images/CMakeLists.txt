find_package(JPEG REQUIRED)
find_library(KEELRT_PNG_LIBRARY libpng16.a REQUIRED)
# As a target, so that zlib is always linked after it.
add_library(keel_png UNKNOWN IMPORTED GLOBAL)
set_target_properties(keel_png PROPERTIES IMPORTED_LOCATION ${KEELRT_PNG_LIBRARY} INTERFACE_LINK_LIBRARIES ZLIB::ZLIB)

keel_layer(pictures EFFORT kernels SOURCES jpeg.cpp orientation.cpp png.cpp preparer.cpp resize.cpp taps.cpp
           USES keel_base JPEG::JPEG keel_png)
target_include_directories(keel_pictures SYSTEM PRIVATE ${KEELRT_HIGHWAY_INCLUDE})
# It includes itself once for each instruction set.
set_source_files_properties(resize.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_sources(keelrt_cli PRIVATE command.cpp folder.cpp pipeline.cpp results.cpp rows.cpp settings.cpp verdict.cpp)
target_link_libraries(keelrt_cli PRIVATE keel_pictures)
