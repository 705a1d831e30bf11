add_library(keelrt SHARED
  batching_api.cpp
  boundary.cpp
  build_api.cpp
  building.cpp
  c_api.cpp
  device_api.cpp
  explain_api.cpp
  export_api.cpp
  generate_api.cpp
  image_api.cpp
  inspect_api.cpp
  model_api.cpp
  operators_api.cpp
  queue_api.cpp
  sharing_api.cpp
  verify_api.cpp)
target_include_directories(keelrt PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(keelrt PRIVATE keel_generation keel_session_build keel_session_onnx)
# Only the API is exported, so the static C++ library inside cannot clash with the host program's.
# The library is never unloaded, since the threads of its pool outlive every engine.
keel_resident_library(keelrt ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
keel_survives_fork(keelrt)
# A sanitizer's own functions come from the program.
if(NOT KEELRT_SANITIZE)
  target_link_options(keelrt PRIVATE LINKER:--no-undefined)
endif()
keel_effort(keelrt hot)
