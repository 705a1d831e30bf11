# Read while installing. keel_bundle(FOLDER PROGRAM...) copies to FOLDER the shared libraries that the programs take from
# a conda environment, which the machines that they go to do not have.
function(keel_bundle folder)
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${ARGN} RESOLVED_DEPENDENCIES_VAR libraries CONFLICTING_DEPENDENCIES_PREFIX twice
       PRE_EXCLUDE_REGEXES "^lib(c|dl|keelrt|m|pthread|rt)\\.so" "^ld-linux")
  # Those that were reached by two spellings of one path.
  foreach(name IN LISTS twice_FILENAMES)
    list(GET twice_${name} 0 library)
    list(APPEND libraries ${library})
  endforeach()
  keel_copy_libraries(${folder} "${libraries}")
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()

function(keel_copy_libraries folder libraries)
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  foreach(library IN LISTS libraries)
    cmake_path(GET library PARENT_PATH origin)
    if(NOT EXISTS ${origin}/../conda-meta)
      continue()
    endif()
    # Each is stored under the name that is asked for, since a wheel cannot hold links.
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} file)
    file(INSTALL ${file} DESTINATION "${prefix}/${folder}" RENAME ${name} TYPE PROGRAM MESSAGE_NEVER)
    if(CMAKE_INSTALL_DO_STRIP)
      execute_process(COMMAND ${keel_strip} --strip-unneeded "$ENV{DESTDIR}${prefix}/${folder}/${name}" COMMAND_ERROR_IS_FATAL ANY)
    endif()
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
