# The library again, with a simulated GPU. Loaded first, it takes the place of the real one in a process.

set(open_backend _ZN4keel4cuda12open_backendERKNS_14BackendOptionsE)
set(merge_products _ZN4keel6passes14merge_productsERKNS_5GraphE)

add_library(keelrt_simulated SHARED backend.cpp body_kernel.cpp callers_streams.cpp device.cpp gpus.cpp planted_faults.cpp
                                    translation.cpp $<TARGET_OBJECTS:keelrt>)
target_include_directories(keelrt_simulated PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(keelrt_simulated PRIVATE KEEL_REPLACED_SYMBOL="${open_backend}" KEEL_WRAPPED_PASS="${merge_products}")
keel_effort(keelrt_simulated cold)
target_link_libraries(keelrt_simulated PRIVATE $<TARGET_PROPERTY:keelrt,LINK_LIBRARIES>)
target_link_options(keelrt_simulated PRIVATE $<TARGET_PROPERTY:keelrt,LINK_OPTIONS> LINKER:--wrap=${open_backend}
                                             LINKER:--wrap=${merge_products})
set_target_properties(keelrt_simulated PROPERTIES OUTPUT_NAME keelrt LIBRARY_OUTPUT_DIRECTORY ${runtime_folder}/simulated)
# The linker can replace or wrap only what lies in an object of its own.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backends/cuda/gpus.cpp ${PROJECT_SOURCE_DIR}/src/compiler/passes/merge_products.cpp
                            TARGET_DIRECTORY keel_cuda keel_passes PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
