# What is installed. `cmake --install` gives the tree for C and C++. The component `wheel` gives the Python package,
# which holds the same programs, headers and libraries. Every path is relative, so either may be moved.

include(CMakePackageConfigHelpers)

get_property(programs GLOBAL PROPERTY KEEL_NETWORK_PROGRAMS)
list(PREPEND programs keelrt_cli)

# install_programs(PREFIX FOLDER [OPTION...]) installs them in FOLDER, and the shared libraries of the toolchain that
# they need.
function(install_programs prefix folder)
  install(TARGETS ${programs} DESTINATION ${folder} ${ARGN})
  if(WIN32)
    install(PROGRAMS ${KEEL_PORT_BUNDLE} DESTINATION ${folder} ${ARGN})
  endif()
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    return()
  endif()
  list(TRANSFORM programs REPLACE ".+" "[[$<TARGET_FILE:\\0>]]" OUTPUT_VARIABLE files)
  list(JOIN files " " files)
  set(bundle "keel_bundle(${prefix}lib/keelrt-bundled ${files})")
  if(CMAKE_CROSSCOMPILING)
    set(bundle "keel_copy_libraries(${prefix}lib/keelrt-bundled [[${KEEL_PORT_BUNDLE}]])")
  endif()
  install(CODE "set(keel_strip [[${CMAKE_STRIP}]])
                set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])
                include([[${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake]])
                ${bundle}" ${ARGN})
endfunction()

set_target_properties(${programs} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib:$ORIGIN/../lib/keelrt-bundled")
set_target_properties(keelrt_onnxruntime PROPERTIES INSTALL_RPATH "$ORIGIN:$ORIGIN/..")
set_target_properties(keelrt PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")

set(generated ${PROJECT_BINARY_DIR}/install)
configure_file(cmake/keelrt.pc.in ${generated}/keelrt.pc @ONLY)
write_basic_package_version_file(${generated}/keelrt-config-version.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS keelrt EXPORT keelrt LIBRARY DESTINATION lib ARCHIVE DESTINATION lib RUNTIME DESTINATION bin
        INCLUDES DESTINATION include)
install_programs("" bin)
install(TARGETS keelrt_onnxruntime DESTINATION lib/keelrt-onnxruntime)
if(NOT WIN32)
  # Some releases of Microsoft's C# binding ask for this name on every system.
  file(CREATE_LINK libonnxruntime.so.1 ${generated}/onnxruntime.dll SYMBOLIC)
  install(FILES ${generated}/onnxruntime.dll DESTINATION lib/keelrt-onnxruntime)
endif()
install(DIRECTORY include/keelrt DESTINATION include)
install(EXPORT keelrt NAMESPACE keelrt:: FILE keelrt-config.cmake DESTINATION lib/cmake/keelrt)
install(FILES ${generated}/keelrt-config-version.cmake DESTINATION lib/cmake/keelrt)
install(FILES ${generated}/keelrt.pc DESTINATION lib/pkgconfig)
install(FILES LICENSE DESTINATION share/doc/keelrt)

add_custom_target(keelrt_installed DEPENDS keelrt ${programs} keelrt_onnxruntime)

if(NOT KEELRT_PYTHON)
  return()
endif()

set_target_properties(${KEEL_PYTHON_MODULES} PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
add_dependencies(keelrt_installed keelrt_python)

set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(DIRECTORY bindings/python/keelrt DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(FILES bindings/python/_keelrt_command.py DESTINATION . ${in_wheel})
install(DIRECTORY include/keelrt DESTINATION keelrt/include ${in_wheel})
install(TARGETS ${KEEL_PYTHON_MODULES} DESTINATION keelrt ${in_wheel})
# onnxruntime-genai looks for ONNX Runtime's C library in the folder `capi`.
if(WIN32)
  # Windows looks for a DLL beside the module or program that needs it, so all three share the package's own folder.
  install(TARGETS keelrt RUNTIME DESTINATION keelrt ${in_wheel} ARCHIVE DESTINATION keelrt/lib ${in_wheel})
  install_programs(keelrt/ keelrt ${in_wheel})
  install(TARGETS keelrt_onnxruntime RUNTIME DESTINATION keelrt/capi ${in_wheel})
else()
  install(TARGETS keelrt DESTINATION keelrt/lib ${in_wheel})
  install_programs(keelrt/ keelrt/bin ${in_wheel})
  install(TARGETS keelrt_capi DESTINATION keelrt/capi ${in_wheel})
  # A wheel cannot hold links.
  install(TARGETS keelrt_onnxruntime LIBRARY DESTINATION keelrt/lib/keelrt-onnxruntime ${in_wheel} NAMELINK_SKIP)
endif()

get_property(gpu_images GLOBAL PROPERTY KEEL_CUDA_IMAGES)
if(SKBUILD AND NOT gpu_images)
  if(NOT KEELRT_NVCC)
    set(reason "nvcc was not found. For NVIDIA GPUs, put it on the PATH and install again")
  elseif(NOT KEELRT_CUDA)
    set(reason "KEELRT_CUDA is OFF")
  else()
    set(reason "KEELRT_CUDA_ARCHS=${KEELRT_CUDA_ARCHS} selects no GPU here. For other machines' GPUs, install again \
with -C cmake.define.KEELRT_CUDA_ARCHS=all")
  endif()
  set(notice "KeelRT is being built for the CPU only, because ${reason}.")
  message(WARNING "${notice}")
  # Without -v, pip hides the output of a build that succeeds, so the terminal is told directly, if there is one.
  execute_process(COMMAND sh -c "printf '\\n%s\\n' \"$0\" >/dev/tty" "${notice}" ERROR_QUIET)
endif()
