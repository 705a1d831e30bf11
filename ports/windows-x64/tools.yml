# The cross compiler for Windows on x86-64. scripts/port.sh installs it.
name: keelrt-windows-x64-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_win-64=14.3.0
  - lld=22.1.0  # for the command; src/tools/cli/CMakeLists.txt says why
