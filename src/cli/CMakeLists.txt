set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

keel_layer(tensor_files SOURCES files.cpp host_tensor.cpp npy.cpp random_tensor.cpp tensor_files.cpp values.cpp zip.cpp
           USES keelrt keel_base ZLIB::ZLIB)

add_executable(keelrt_cli
  bench.cpp
  build.cpp
  build_support.cpp
  commands.cpp
  explain.cpp
  doctor.cpp
  inputs.cpp
  inspect/binary.cpp
  inspect/binary_text.cpp
  inspect/command.cpp
  inspect/model.cpp
  main.cpp
  run.cpp
  shapes.cpp
  trtexec/command.cpp
  trtexec/exports.cpp
  trtexec/flags.cpp
  trtexec/other_flags.cpp
  trtexec/queries.cpp
  trtexec/summary.cpp
  verify.cpp)
target_link_libraries(keelrt_cli PRIVATE keel_tensor_files CLI11::CLI11 nlohmann_json::nlohmann_json)
target_link_libraries(keelrt_cli PRIVATE keel_explain)
target_link_libraries(keelrt_cli PRIVATE keel_doctor)
set_target_properties(keelrt_cli PROPERTIES OUTPUT_NAME keelrt)
keel_effort(keelrt_cli client)
# Parsing arguments is not worth the optimiser's time.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
if(WIN32)
  enable_language(RC)
  set(port ${PROJECT_SOURCE_DIR}/ports/windows-x64)
  target_sources(keelrt_cli PRIVATE ${port}/program.rc ${port}/msvc_support.c)
  set_source_files_properties(${port}/msvc_support.c PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                              SKIP_UNITY_BUILD_INCLUSION ON)
  # GNU ld drops parts of the image libraries, which Microsoft's compiler made. They also ask for its static runtime.
  target_link_options(keelrt_cli PRIVATE -fuse-ld=lld -B${KEEL_PORT_FOLDER}/tools/bin/ LINKER:-Xlink=-nodefaultlib)
endif()

add_subdirectory(images)
