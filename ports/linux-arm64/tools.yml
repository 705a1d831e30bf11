# The cross compiler for Linux on Arm64, and the emulator that tests its programs. scripts/port.sh installs them.
name: keelrt-linux-arm64-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_linux-aarch64=14.3.0
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64=10.2.2
