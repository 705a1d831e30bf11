set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# Everything that reads a client's bytes. It does not link the library, so its fuzzer builds quickly.
keel_layer(wire EFFORT client
  SOURCES
    wire/http_message.cpp
    wire/infer_proto.cpp
    wire/inference.cpp
    wire/json_request.cpp
    wire/json_response.cpp
    wire/message_bounds.cpp
    wire/message_json.cpp
    wire/refusal.cpp
  USES keel_base keel_protocol nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_include_directories(keel_wire PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_include_directories(keel_wire SYSTEM PUBLIC ${KEELRT_BOOST_INCLUDE})

# The sanitizer presets use Clang, which needs an option for the prebuilt libraries that the precompiled header lacks.
# They build no server: tests/server has one of its own for ThreadSanitizer.
if(KEELRT_SANITIZE)
  get_target_property(wire_sources keel_wire SOURCES)
  set_source_files_properties(${wire_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  return()
endif()

add_executable(keelrt_server
  main.cpp
  metrics.cpp
  models/classes.cpp
  models/completion.cpp
  models/config.cpp
  models/folder.cpp
  models/job.cpp
  models/lane.cpp
  models/loader.cpp
  models/map_rows.cpp
  models/merging.cpp
  models/model.cpp
  models/queue.cpp
  models/regions.cpp
  models/repository.cpp
  operations.cpp
  serve.cpp
  service.cpp
  transport/grpc_server.cpp
  transport/http_server.cpp
  transport/routes.cpp)
target_link_libraries(keelrt_server PRIVATE keel_wire keel_diagnose keelrt CLI11::CLI11 gRPC::grpc++ OpenSSL::SSL)
keel_effort(keelrt_server client)
keel_network_program(keelrt_server keelrt-server)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(transport/http_server.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_NO_DEPRECATED)
