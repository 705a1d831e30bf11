"""replace_onnxruntime(), each time in a process of its own. tests/drop_in tries real packages on it."""

import importlib.metadata
import os
from pathlib import Path

import numpy
import onnxruntime
import pytest
from python_support import run_program

import keelrt

CHECKS = """
        import importlib.metadata, importlib.util, pickle
        import onnxruntime as ort
        from onnxruntime.capi import _pybind_state
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        session = pickle.loads(pickle.dumps(ort.InferenceSession(MODEL, ort.SessionOptions())))
        assert isinstance(session, keelrt.InferenceSession) and type(session) is InferenceSession
        assert session.info.reason == "it was asked for" and session.get_providers() == ["CPUExecutionProvider"]
        assert session.run(["minus"], dict(x=X, n=5)) == [-5]
        assert ort.capi.onnxruntime_pybind11_state.Fail is _pybind_state.Fail is keelrt.Fail
        try:
            session.run(["cube"], dict(x=X, n=5))
        except InvalidArgument as error:
            print(str(error)[:44])

        assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.training")
        assert ort.__version__ == importlib.metadata.version("OnnxRuntime") == ort.get_version_string() == "1.32.0"
        assert "KeelRT" in importlib.metadata.metadata("onnxruntime")["Summary"]
        assert "onnxruntime" in importlib.metadata.packages_distributions()["onnxruntime"]
        has_gpu_distribution = any(importlib.metadata.distributions(name="onnxruntime_gpu"))
        assert has_gpu_distribution == (ort.get_device() == "GPU")
        assert not any(importlib.metadata.distributions(name="onnxruntime", path=["elsewhere"]))
"""
OPENING = "[ONNXRuntimeError] : 2 : INVALID_ARGUMENT :"


def test_it_takes_the_place_of_an_installed_onnx_runtime_and_leaves_its_files():
    def state():
        paths = (file.locate() for file in importlib.metadata.files("onnxruntime") if file.suffix != ".pyc")
        return {path: path.stat().st_mtime_ns for path in paths if path.exists()}

    before = state()
    program = """
        import keelrt
        keelrt.replace_onnxruntime()
        keelrt.replace_onnxruntime()
    """
    assert (
        run_program(program + CHECKS + "        assert 'pybind11_state' not in open('/proc/self/maps').read()")
        == OPENING
    )
    assert before and state() == before


def test_it_needs_no_onnx_runtime(tmp_path):
    for entry in Path(numpy.__file__).parents[1].glob("numpy*"):
        (tmp_path / entry.name).symlink_to(entry)
    program = """
        import importlib.metadata, importlib.util, keelrt
        sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
        assert not importlib.util.find_spec("onnxruntime")
        assert not any(importlib.metadata.distributions(name="onnxruntime"))
        keelrt.replace_onnxruntime()
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is np.float64
        assert not importlib.util.find_spec("onnxruntime.quantization")
    """
    path = os.pathsep.join(map(str, [Path(keelrt.__file__).parents[1], tmp_path]))
    assert run_program(program + CHECKS, environment={"PYTHONPATH": path}) == OPENING


def test_names_that_were_imported_before_are_changed_too():
    program = """
        import warnings, keelrt, onnxruntime as early
        from onnxruntime import InferenceSession as Early, SessionOptions, get_device
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        class Derived(Early):
            pass
        old_session = Early(MODEL, providers=["CPUExecutionProvider"])
        with warnings.catch_warnings(record=True) as caught:
            keelrt.replace_onnxruntime()
        assert ["__main__.Derived" in str(each.message) for each in caught] == [True]
        assert isinstance(Early(MODEL, early.SessionOptions()), keelrt.InferenceSession)
        assert (SessionOptions, NoSuchFile, get_device) == (keelrt.SessionOptions, keelrt.NoSuchFile, keelrt.get_device)
        assert old_session.run(["minus"], dict(x=X, n=np.array(5))) == [-5]
    """
    assert run_program(program + CHECKS) == OPENING


def test_an_installed_onnx_runtimes_quantiser_still_works(tmp_path):
    assert (Path(onnxruntime.__file__).parent / "quantization").is_dir()
    program = """
        import logging, onnx, keelrt
        logging.disable(logging.WARNING)
        keelrt.replace_onnxruntime()
        from onnxruntime import InferenceSession, quantization
        model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["" : 17]>
            g (float[2, 3] x) => (float[2, 1] y) <float[3, 1] w = {1, 2, 3}> { y = MatMul(x, w) }''')
        class Reader(quantization.CalibrationDataReader):
            feeds = iter([dict(x=X)])
            def get_next(self):
                return next(self.feeds, None)
        quantization.quantize_static(model, sys.argv[1], Reader())
        assert "QuantizeLinear" in [node.op_type for node in onnx.load(sys.argv[1]).graph.node]
        print(InferenceSession(sys.argv[1]).run(None, dict(x=X))[0].round().ravel())
    """
    assert run_program(program, tmp_path / "quantised.onnx") == "[ 8. 26.]"


@pytest.mark.parametrize("version", [None, "1.24.3"])
def test_python_and_c_report_the_same_version(version):
    program = f"""
        import ctypes, glob, importlib.metadata, keelrt
        keelrt.replace_onnxruntime({version!r})
        import onnxruntime as ort
        library = ctypes.CDLL(glob.glob(ort.__path__[0] + "/capi/*onnxruntime.[sd]*")[0])
        library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_char_p))
        print(ort.__version__, importlib.metadata.version("onnxruntime"), library.OrtGetApiBase()[1]().decode())
    """
    assert run_program(program).split() == [version or onnxruntime.__version__] * 3


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_the_quantisers_native_functions_are_borrowed(is_imported_first):
    program = f"""
        import keelrt
        {"import onnxruntime" * is_imported_first}
        keelrt.replace_onnxruntime()
        from onnxruntime.capi._pybind_state import InferenceSession, quantize_matmul_4bits
        packed, scales, zeros = np.zeros((1, 1, 8), np.uint8), np.zeros(1, np.float32), np.zeros(1, np.uint8)
        quantize_matmul_4bits(packed, np.arange(16, dtype=np.float32)[:, None] * 2, scales, zeros, 16, 1, 16, False)
        print(packed.tobytes().hex(), *scales, issubclass(InferenceSession, keelrt.InferenceSession))
    """
    assert run_program(program, environment={"ORT_DISABLE_TELEMETRY": "1"}) == "1032547698badcfe 2.0 True"
