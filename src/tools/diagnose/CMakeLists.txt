find_package(nlohmann_json CONFIG REQUIRED)

# What `explain` and `doctor` share: findings, the probes, and the rules that need only those.
keel_layer(diagnose EFFORT client
  SOURCES
    finding.cpp
    gpu_rules.cpp
    host_rules.cpp
    probe/cuda_order.cpp
    probe/job_meter.cpp
    probe/machine.cpp
    probe/nvml.cpp
    probe/recorded.cpp
    probe/sampler.cpp
    probe/samples.cpp
    wording.cpp
  USES keel_os_probes nlohmann_json::nlohmann_json)

add_subdirectory(explain)
add_subdirectory(doctor)
add_subdirectory(gpu_code)
