# What releasing and the tests of the bindings need beyond environment.yml. scripts/package/release_tools.py creates it.
name: keelrt-release
channels:
  - conda-forge
  - nodefaults
dependencies:
  - dotnet-sdk=8.0.408
  - cuda-cuobjdump=12.9.82
  - pkg-config=0.29.2
  # ONNX Runtime's own headers and library, against which bindings/onnxruntime_c is checked.
  - onnxruntime-cpp=1.24.2=*cpu
