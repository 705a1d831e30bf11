add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)

add_library(keel_held_engine MODULE held_engine.c)
target_link_libraries(keel_held_engine PRIVATE keelrt ${CMAKE_DL_LIBS})
set_target_properties(keel_held_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${runtime_folder})

# The server's own code under ThreadSanitizer, over the ordinary library and the prebuilt gRPC. tsan.sh builds it.
find_package(CLI11 CONFIG REQUIRED)
get_target_property(server_sources keelrt_server SOURCES)
get_target_property(wire_sources keel_wire SOURCES)
list(TRANSFORM server_sources PREPEND ${PROJECT_SOURCE_DIR}/src/tools/server/)
list(TRANSFORM wire_sources PREPEND ${PROJECT_SOURCE_DIR}/src/tools/kserve/)
list(APPEND server_sources ${wire_sources})
# The sanitizer adds a member to each message.
get_target_property(protocol_sources keel_protocol SOURCES)
set_source_files_properties(${protocol_sources} PROPERTIES COMPILE_OPTIONS -w)
add_library(keel_tsan_locks OBJECT tsan_locks.c)
target_compile_definitions(keel_tsan_locks PRIVATE KEEL_ABSEIL_RELEASE="lts_${absl_VERSION}")
add_executable(keel_server_tsan EXCLUDE_FROM_ALL ${server_sources} ${protocol_sources})
target_link_libraries(keel_server_tsan PRIVATE $<TARGET_PROPERTY:keelrt_server,LINK_LIBRARIES> keel_tsan_locks)
# Asio's fences, which the sanitizer does not follow, order nothing that its locks do not.
target_compile_options(keel_server_tsan PRIVATE -O0 -g1 -fsanitize=thread -Wno-tsan)
target_link_options(keel_server_tsan PRIVATE -fsanitize=thread -static-libtsan)
set_target_properties(keel_server_tsan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${runtime_folder} EXPORT_COMPILE_COMMANDS OFF)
