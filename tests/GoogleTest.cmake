# Provides GoogleTest's targets, and names `runtime_folder`, which holds what the tests need to run.

set(runtime_folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tests)
file(MAKE_DIRECTORY ${runtime_folder})

if(CMAKE_CROSSCOMPILING)
  set(KEELRT_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, which a port compiles for itself")
  if(NOT EXISTS ${KEELRT_GTEST_SOURCE}/googletest/src/gtest-all.cc)
    message(FATAL_ERROR "A port's tests need GoogleTest's source, but ${KEELRT_GTEST_SOURCE} does not hold it. Install "
                        "Debian's package googletest, set KEELRT_GTEST_SOURCE, or pass -DKEELRT_TESTS=OFF.")
  endif()
  set(source ${KEELRT_GTEST_SOURCE}/googletest)
  add_library(gtest STATIC ${source}/src/gtest-all.cc ${source}/src/gtest_main.cc)
  # Not as a system folder, or the native environment's headers of another version would come first.
  target_include_directories(gtest PUBLIC ${source}/include PRIVATE ${source})
  target_compile_options(gtest PRIVATE -O0 -w PUBLIC -pthread)
  target_link_options(gtest PUBLIC -pthread)
  add_library(GTest::gtest ALIAS gtest)
  add_library(GTest::gtest_main ALIAS gtest)
  return()
endif()

find_package(GTest CONFIG REQUIRED)

# GoogleTest is a shared library, so the tests share its C++ library instead of linking a second one.
get_directory_property(link_options LINK_OPTIONS)
list(REMOVE_ITEM link_options -static-libstdc++ -static-libgcc)
set_directory_properties(PROPERTIES LINK_OPTIONS "${link_options}")

# Copies of those libraries go to lib/tests/, for machines that have a GPU but no toolchain.
get_target_property(gtest_library GTest::gtest LOCATION)
cmake_path(GET gtest_library PARENT_PATH gtest_folder)
file(GLOB runtime_libraries
  ${gtest_folder}/libgtest*.so.* ${gtest_folder}/libstdc++.so.6 ${gtest_folder}/libgcc_s.so.1)
foreach(library IN LISTS runtime_libraries)
  cmake_path(GET library FILENAME name)
  execute_process(COMMAND ${CMAKE_STRIP} --strip-debug -o ${runtime_folder}/${name} ${library}
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()
list(APPEND CMAKE_BUILD_RPATH "$ORIGIN/../lib/tests")
