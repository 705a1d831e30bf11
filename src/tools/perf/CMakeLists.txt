# As for the server.
if(KEELRT_SANITIZE)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)

add_executable(keelrt_perf
  address.cpp
  command.cpp
  curve.cpp
  grpc_client.cpp
  http_client.cpp
  http_pool.cpp
  input_data.cpp
  load.cpp
  main.cpp
  measure.cpp
  plot.cpp
  report.cpp
  served_model.cpp
  shared_region.cpp
  workload.cpp)
target_link_libraries(keelrt_perf PRIVATE keel_tensor_files keel_wire CLI11::CLI11 gRPC::grpc++ absl::strings OpenSSL::SSL)
keel_effort(keelrt_perf client)
keel_network_program(keelrt_perf keelrt-perf)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
