# nanobind asks for the flag later, which would change every command at the second configure and rebuild everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

keel_layer(base EFFORT kernels
  SOURCES
    attention_rules.cpp
    cancel.cpp
    dtype.cpp
    format.cpp
    hash.cpp
    named_shapes.cpp
    notice.cpp
    ../os/linux/file_copy.cpp
    origin.cpp
    scalar_names.cpp
    tensor.cpp
    thread_pool.cpp
    unicode.cpp
  USES Threads::Threads ${CMAKE_DL_LIBS})

# Used as a header, so nothing of it is needed at run time. Checksums cover whole models, so even a debug build optimises it.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
set_source_files_properties(hash.cpp PROPERTIES INCLUDE_DIRECTORIES ${XXHASH_INCLUDE_DIR} COMPILE_OPTIONS -O3
                            SKIP_PRECOMPILE_HEADERS ON)

# These too are only headers, so they serve every platform.
find_path(KEELRT_BOOST_INCLUDE boost/locale/utf.hpp REQUIRED)
find_path(KEELRT_RAPIDJSON_INCLUDE rapidjson/encodedstream.h REQUIRED)
set_source_files_properties(unicode.cpp PROPERTIES
  COMPILE_OPTIONS "-isystem${KEELRT_BOOST_INCLUDE};-isystem${KEELRT_RAPIDJSON_INCLUDE}")
