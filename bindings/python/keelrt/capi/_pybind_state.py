"""ONNX Runtime's other name for onnxruntime_pybind11_state."""

from .onnxruntime_pybind11_state import *  # noqa: F403


def __getattr__(name: str) -> object:
    """ONNX Runtime's quantisers round and pack weights with these, and run no model."""
    if not name.startswith(("quantize_", "pack_")):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from keelrt._replace import borrowed_function

    return borrowed_function(name)
