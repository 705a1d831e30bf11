# Stages the package in BUILD/python/keelrt. One binary serves Python 3.12 and later.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule NumPy)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

set(package ${PROJECT_BINARY_DIR}/python/keelrt)

nanobind_add_module(keelrt_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS arrays.cpp module.cpp)
target_include_directories(keelrt_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keelrt_native PRIVATE keelrt Python::NumPy)
# Keeps the static C++ library from clashing with that of another extension in the process.
target_link_options(keelrt_native PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(keelrt_native PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

foreach(file __init__.py _arrays.py _errors.py _native.pyi _providers.py _session.py py.typed)
  configure_file(keelrt/${file} ${package}/${file} COPYONLY)
endforeach()

add_custom_target(keelrt_python ALL DEPENDS keelrt_native)
