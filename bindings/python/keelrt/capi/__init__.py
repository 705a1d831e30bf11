"""The modules of onnxruntime.capi that packages import.

Their imports are relative, since replace_onnxruntime() loads them a second time, under its own package.
"""

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
