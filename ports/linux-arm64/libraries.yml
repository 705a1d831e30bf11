# Packages for Arm64 itself. scripts/port.sh installs them.
name: keelrt-linux-arm64-libraries
channels:
  - conda-forge
  - nodefaults
dependencies:
  - zlib=1.3.2
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libtiff=4.7.2
  - libwebp-base=1.6.0
