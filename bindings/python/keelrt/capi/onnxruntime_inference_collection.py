"""Where ONNX Runtime defines its Python classes."""

from .. import InferenceSession, IOBinding, OrtDevice, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session"]
