# The sanitizer presets build no server: tests/server has one of its own for ThreadSanitizer.
if(KEELRT_SANITIZE)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)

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
