# Packages for Windows itself. scripts/port.sh installs them.
name: keelrt-windows-x64-libraries
channels:
  - conda-forge
  - nodefaults
dependencies:
  - zlib=1.3.2
  - libjpeg-turbo=3.2.0
  - libpng=1.6.58
  - libtiff=4.7.2
  - libwebp-base=1.6.0
  # For the tests: Microsoft's own C runtime in place of Wine's, and .NET.
  - ucrt=10.0.26100.0
  - dotnet-runtime=8.0.6
