find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

add_executable(keelrt_cli
  bench.cpp
  build.cpp
  build_support.cpp
  commands.cpp
  explain.cpp
  doctor.cpp
  images.cpp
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
target_link_libraries(keelrt_cli PRIVATE keel_doctor keel_image_job)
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

if(WIN32)
  file(COPY ${KEEL_PORT_BUNDLE} DESTINATION ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  # They need Microsoft's redistributable, without which the command must still start.
  target_link_options(keelrt_cli PRIVATE LINKER:--delayload=tiff.dll,--delayload=libwebp.dll,--delayload=libwebpdemux.dll)
else()
  # One of libtiff's codecs uses the shared C++ library, which must not meet parts of the command's static one.
  target_link_options(keelrt_cli PRIVATE LINKER:--exclude-libs,libstdc++.a)
endif()
