# Builds a nanobind extension for each Python: the one that CMake finds, unless this is a cross build, and those of
# KEELRT_PYTHONS. One module of the stable ABI serves 3.12 and later. Python 3.11 needs its own, which may lie beside
# that one, since an interpreter prefers the file that is named after its version.
#
# nanobind's own CMake functions know only one Python, which must run here, so its source is compiled directly.

set(KEELRT_PYTHONS "" CACHE STRING "Further Pythons to build a module for, as scripts/package/pythons.py prints them")

if(CMAKE_CROSSCOMPILING)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -c "import nanobind; print(nanobind.__path__[0], end='')"
                OUTPUT_VARIABLE keel_nanobind COMMAND_ERROR_IS_FATAL ANY)

# keel_python_module(TARGET NAME ABI INCLUDES folder... [PREFIX folder] SOURCES file...), where ABI is `abi3`, or a
# version as in `311`. On Windows, PREFIX is the folder of that Python.
function(keel_python_module target name abi)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "PREFIX" "INCLUDES;SOURCES")
  set(runtime ${keel_nanobind}/src/nb_combined.cpp)
  add_library(${target} MODULE ${arg_SOURCES} ${runtime})
  set_source_files_properties(${runtime} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "-w;-fno-strict-aliasing"
                              COMPILE_DEFINITIONS $<$<CONFIG:Release>:NB_COMPACT_ASSERTIONS>)
  target_include_directories(${target} SYSTEM PRIVATE ${arg_INCLUDES} ${keel_nanobind}/include
                             ${keel_nanobind}/ext/robin_map/include)
  # Most of each file's time goes to nanobind's headers.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KEELRT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(KEELRT_UNITY)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  endif()

  if(abi STREQUAL "abi3")
    target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030C0000)
    set(windows_library python3)
    set(windows_suffix .pyd)
    set(suffix .abi3.so)
  else()
    set(windows_library python${abi})
    set(windows_suffix .cp${abi}-win_amd64.pyd)
    set(suffix .cpython-${abi}-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu.so)
  endif()
  if(WIN32)
    set(suffix ${windows_suffix})
    # Python 3.11's headers define this only for Microsoft's compiler.
    target_compile_definitions(${target} PRIVATE MS_WIN64=)
    target_link_libraries(${target} PRIVATE ${arg_PREFIX}/${windows_library}.dll)
  else()
    # This keeps the static C++ library from clashing with that of another extension in the process.
    file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit_*; local: *; };\n")
    target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL
                        LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  endif()
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} SUFFIX ${suffix})
endfunction()

# keel_python_modules(NAME SOURCE...) lists the targets that it declares in KEEL_PYTHON_MODULES.
function(keel_python_modules name)
  set(modules)
  if(NOT CMAKE_CROSSCOMPILING)
    # A free-threaded Python, whose ABI ends in `t`, cannot load a module of the stable one.
    string(REGEX MATCH "3[0-9]+[a-z]*" abi ${Python_SOABI})
    if(abi MATCHES "^[0-9]+$" AND abi GREATER 311)
      set(abi abi3)
    endif()
    keel_python_module(keelrt${name} ${name} ${abi} INCLUDES ${Python_INCLUDE_DIRS} ${Python_NumPy_INCLUDE_DIRS} SOURCES ${ARGN})
    # Debian's pyconfig.h includes a file from the system's headers, which this compiler does not search by itself.
    list(GET Python_INCLUDE_DIRS 0 include)
    cmake_path(GET include PARENT_PATH system_headers)
    target_compile_options(keelrt${name} PRIVATE -idirafter${system_headers})
    list(APPEND modules keelrt${name})
  endif()

  foreach(prefix IN LISTS KEELRT_PYTHONS)
    file(GLOB header ${prefix}/include/patchlevel.h ${prefix}/include/python3.*/patchlevel.h)
    file(GLOB numpy ${prefix}/packages/numpy/_core/include)
    if(NOT header OR NOT numpy)
      message(FATAL_ERROR "KEELRT_PYTHONS names ${prefix}, which scripts/package/pythons.py did not install.")
    endif()
    cmake_path(GET header PARENT_PATH include)
    file(STRINGS ${header} is_oldest REGEX "define PY_MINOR_VERSION +11$")
    set(abi abi3)
    if(is_oldest)
      set(abi 311)
    endif()
    keel_python_module(keelrt${name}_${abi} ${name} ${abi} INCLUDES ${include} ${numpy} PREFIX ${prefix} SOURCES ${ARGN})
    # clang-tidy would read each file once more.
    set_target_properties(keelrt${name}_${abi} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    list(APPEND modules keelrt${name}_${abi})
  endforeach()

  if(NOT modules)
    message(FATAL_ERROR "A cross build of the Python package needs KEELRT_PYTHONS, which scripts/port.sh sets.")
  endif()
  set(KEEL_PYTHON_MODULES ${modules} CACHE INTERNAL "For cmake/Install.cmake")
endfunction()
