"""The part of onnxruntime.transformers that packages use while they run a model."""
