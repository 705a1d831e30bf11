set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

add_subdirectory(protocol)

# Everything that reads a client's bytes. It does not link the library, so its fuzzer builds quickly.
keel_layer(wire EFFORT client
  SOURCES
    http_message.cpp
    infer_proto.cpp
    inference.cpp
    json_request.cpp
    json_response.cpp
    message_bounds.cpp
    message_json.cpp
    refusal.cpp
  USES keel_base keel_protocol nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_include_directories(keel_wire PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(keel_wire SYSTEM PUBLIC ${KEELRT_BOOST_INCLUDE})

# The sanitizer presets use Clang, which needs an option for the prebuilt libraries that the precompiled header lacks.
if(KEELRT_SANITIZE)
  get_target_property(wire_sources keel_wire SOURCES)
  set_source_files_properties(${wire_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endif()
