keel_test(unit
  SOURCES archive_test.cpp arena_test.cpp binding_test.cpp dim_test.cpp half_test.cpp os_test.cpp
          percentile_test.cpp processor_groups_test.cpp reference_test.cpp thread_pool_test.cpp tuner_test.cpp unicode_test.cpp
          working_memory_test.cpp
  USES keel_archive keel_reference keel_tuning)
add_test(NAME unit COMMAND keel_unit_test)

if(KEELRT_CUDA)
  target_sources(keel_unit_test PRIVATE cuda_target_test.cpp driver_versions_test.cpp)
  target_link_libraries(keel_unit_test PRIVATE keel_cuda)
endif()

keel_test(probes SOURCES host_test.cpp USES keel_diagnose)
add_test(NAME probes COMMAND keel_probes_test)

keel_test(source SOURCES source_test.cpp USES keel_session)
add_test(NAME source COMMAND keel_source_test)
