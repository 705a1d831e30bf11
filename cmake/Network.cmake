# The programs that speak the KServe protocol. They alone link gRPC, protobuf and OpenSSL, and `keelrt` starts them.

find_package(Protobuf CONFIG QUIET)
find_package(gRPC CONFIG QUIET)
find_package(OpenSSL QUIET)
find_path(KEELRT_BOOST_INCLUDE boost/beast.hpp)
if(Protobuf_FOUND AND gRPC_FOUND AND OpenSSL_FOUND AND KEELRT_BOOST_INCLUDE)
  set(has_network_libraries ON)
else()
  set(has_network_libraries OFF)
endif()
option(KEELRT_SERVER "Build the server and the load generator; needs gRPC, protobuf, OpenSSL and Boost"
       ${has_network_libraries})

if(NOT KEELRT_SERVER)
  message(STATUS "Server: none, because KEELRT_SERVER is OFF")
elseif(NOT has_network_libraries)
  message(FATAL_ERROR "KEELRT_SERVER needs gRPC, protobuf, OpenSSL and Boost's headers, as environment.yml has them")
endif()

# Those libraries are shared ones, so a program that links them shares their C++ library instead of holding a second.
function(keel_share_cxx_library target)
  get_target_property(options ${target} LINK_OPTIONS)
  list(REMOVE_ITEM options -static-libstdc++ -static-libgcc)
  set_target_properties(${target} PROPERTIES LINK_OPTIONS "${options}")
endfunction()

# keel_network_program(TARGET NAME) makes an executable bin/NAME, and has it installed with the libraries that it needs.
function(keel_network_program target name)
  keel_share_cxx_library(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name})
  set_property(GLOBAL APPEND PROPERTY KEEL_NETWORK_PROGRAMS ${target})
endfunction()
