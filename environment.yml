# Everything that building, testing and checking KeelRT needs. scripts/env.sh creates it on first use.
name: keelrt
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain. The glibc 2.28 sysroot lets the binaries run on older distributions.
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - patchelf=0.19.2
  - cuda-version=12.9
  - cuda-nvcc=12.9.86
  - cuda-driver-dev=12.9.79
  - cuda-nvml-dev=12.9.79
  - cuda-nvtx-dev=12.9.79
  # Libraries
  - cutlass=4.3.5
  - libhwy=1.4.0
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - rapidjson=1.1.0.post20250205  # only to decode text
  - libboost-headers=1.91.0
  - zlib=1.3.2
  - xxhash=0.8.3
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libtiff=4.7.2
  - libwebp-base=1.6.0
  - dlpack=1.3
  - nanobind=2.12.0
  - python=3.12
  - numpy=2.5.4
  # The server's libraries
  - libgrpc=1.80.0
  - libprotobuf=6.33.5
  - openssl=3.6.5
  # Packaging
  - scikit-build-core=1.1.1
  - auditwheel=6.6.0
  - pip
  # Tests and checks
  - gtest=1.18.0
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - huggingface_hub=1.32.0
  - pillow=12.3.0
  - grpcio=1.80.0
  - pyyaml=6.0.3
  - jsonschema=4.26.0
  - psutil=7.2.2
  - cuda-cuobjdump=12.9.82
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - clang-22=22.1.0  # the built-in headers that clang-tidy reads
  - ruff=0.16.9
  - mypy=1.20.0
  # conda-forge trails the newest releases, which the importer follows.
  - pip:
      - jinja2==3.1.6  # with tokenizers, the extra `text` of the Python package
      - ml_dtypes==0.7.0  # it computes the answers of onnx's tests of narrow types
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - tokenizers==0.23.3
