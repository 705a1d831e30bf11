# The benchmark's peers. bench/run.sh creates this on first use. PyTorch comes with CUDA on a machine that has a GPU.
name: keelrt-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - numpy=2.5.4
  - pytorch=2.10.0
  - torchvision=0.25.0
  - timm=1.0.27
  - transformers=5.17.0
  - onnx=1.21.0
  - onnxruntime=1.24.2
  - pip
