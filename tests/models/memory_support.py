"""A model whose working memory its input chooses, and the memory that the process holds on a device."""

import ctypes
import os

import numpy as np
import onnx
import psutil

MIB = 1 << 20

# A GEMM of two columns needs the square stored, so n rows need 4 n^2 bytes of working memory. The answer for ones is n.
GROWING = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
growing (float[n, 1] x) => (float[n, 1] y) {
    row = Transpose(x)
    square = MatMul(x, row)
    pair = Concat<axis = 1>(x, x)
    twice = MatMul(square, pair)
    first = Constant<value_ints = [0]>()
    y = Gather<axis = 1>(twice, first)
}""")


def rows_for(mebibytes):
    return np.ones((int((mebibytes * MIB / 4) ** 0.5), 1), np.float32)


def mebibytes_held(device, process=None):
    """On a real GPU it is the driver's count for the whole card."""
    if device == "cpu" or os.environ.get("KEELRT_SIMULATE_GPU") == "1":
        return psutil.Process(process).memory_info().rss / MIB
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    assert driver.cuCtxPopCurrent_v2(None) == 0
    return (total.value - free.value) / MIB
