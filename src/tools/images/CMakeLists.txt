set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(JPEG REQUIRED)
find_library(KEELRT_PNG_LIBRARY libpng16.a REQUIRED)
# As a target, so that zlib is always linked after it.
add_library(keel_png UNKNOWN IMPORTED GLOBAL)
set_target_properties(keel_png PROPERTIES IMPORTED_LOCATION ${KEELRT_PNG_LIBRARY} INTERFACE_LINK_LIBRARIES ZLIB::ZLIB)

# conda-forge has these only as shared libraries, which the packages bundle.
find_library(KEELRT_TIFF_LIBRARY tiff REQUIRED)
find_library(KEELRT_WEBP_LIBRARY webp REQUIRED)
find_library(KEELRT_WEBP_DEMUX_LIBRARY webpdemux REQUIRED)

keel_layer(pictures EFFORT kernels
  SOURCES bmp.cpp decoders.cpp jpeg.cpp orientation.cpp png.cpp preparer.cpp resize.cpp taps.cpp tiff.cpp webp.cpp
  USES keel_base JPEG::JPEG keel_png ${KEELRT_TIFF_LIBRARY} ${KEELRT_WEBP_DEMUX_LIBRARY} ${KEELRT_WEBP_LIBRARY})
target_include_directories(keel_pictures SYSTEM PRIVATE ${KEELRT_HIGHWAY_INCLUDE})
# It includes itself once for each instruction set.
set_source_files_properties(resize.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

keel_layer(image_job EFFORT client
  SOURCES final_order.cpp folder.cpp photo.cpp pipeline.cpp recipe.cpp results.cpp rows.cpp scores.cpp settings.cpp
          verdict.cpp
  USES keel_pictures keel_tensor_files CLI11::CLI11 nlohmann_json::nlohmann_json)
