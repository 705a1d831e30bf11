# Runs NVIDIA's perf_analyzer on a system whose own glibc is too old for it. triton_clients.py creates it.
name: keelrt-newer-glibc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - sysroot_linux-64=2.39
