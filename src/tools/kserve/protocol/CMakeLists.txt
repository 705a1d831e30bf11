# The messages of the KServe v2 protocol, for the programs that speak it. Calls go through gRPC's generic stubs and
# services, since the generated ones take minutes to compile.

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(names grpc_service infer model_config)
list(TRANSFORM names REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.proto" OUTPUT_VARIABLE definitions)
list(TRANSFORM names REPLACE ".+" "${generated}/protocol/\\0.pb.cc" OUTPUT_VARIABLE sources)
list(TRANSFORM names REPLACE ".+" "${generated}/protocol/\\0.pb.h" OUTPUT_VARIABLE headers)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR}/src/tools/kserve --cpp_out=${generated} ${definitions}
  DEPENDS ${definitions}
  VERBATIM)

add_library(keel_protocol STATIC ${sources})
target_include_directories(keel_protocol SYSTEM PUBLIC ${generated})
target_link_libraries(keel_protocol PUBLIC protobuf::libprotobuf)
target_compile_options(keel_protocol PRIVATE -w -O0)
set_source_files_properties(${generated}/protocol/infer.pb.cc PROPERTIES COMPILE_OPTIONS -O1)
# Protobuf and Abseil are prebuilt, so their headers must keep the layouts and the names of an ordinary build by GCC.
target_compile_definitions(keel_protocol PUBLIC NDEBUG_SANITIZER)
target_compile_options(keel_protocol PUBLIC $<$<CXX_COMPILER_ID:Clang>:-fclang-abi-compat=17>)
