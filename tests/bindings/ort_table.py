"""Calls ONNX Runtime's C API by the names of its functions, so that tests need no compiler."""

import ctypes
import re
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

import numpy as np

SLOTS = re.findall(
    r"\b(STATUS|PLAIN)\((\w+)\)", (Path(__file__).parents[2] / "bindings/onnxruntime_c/slots.inc").read_text()
)
POSITIONS = {name: position for position, (_, name) in enumerate(SLOTS)}
LOGGER = CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_char_p, c_char_p, c_char_p)
FLOAT = 1


class StatusError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


def c_value(argument):
    if isinstance(argument, str | Path):
        return c_char_p(str(argument).encode())
    if isinstance(argument, int):
        return c_int64(argument)
    if isinstance(argument, list):
        items = [c_value(item) for item in argument]
        return ((type(items[0]) if items else c_void_p) * len(items))(*items)
    return argument


class Api:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.OrtGetApiBase.restype = POINTER(c_void_p)
        get_api, get_version = self.library.OrtGetApiBase()[:2]
        self.version = CFUNCTYPE(c_char_p)(get_version)().decode()
        self.table = CFUNCTYPE(POINTER(c_void_p), c_int)(get_api)(99)
        self.log = []
        self._logger = LOGGER(lambda _, severity, *texts: self.log.append((severity, texts[-1].decode())))
        self.env = self.make("CreateEnvWithCustomLogger", self._logger, None, 1, "tests")

    def plain(self, slot, *arguments, result=c_void_p):
        values = [c_value(argument) for argument in arguments]
        return CFUNCTYPE(result)(self.table[POSITIONS.get(slot, slot)])(*values)

    def check(self, status):
        if status:
            code = self.plain("GetErrorCode", c_void_p(status), result=c_int)
            message = self.plain("GetErrorMessage", c_void_p(status), result=c_char_p).decode()
            self.plain("ReleaseStatus", c_void_p(status))
            raise StatusError(code, message)

    def call(self, slot, *arguments):
        self.check(self.plain(slot, *arguments))

    def make(self, slot, *arguments, result=c_void_p):
        """For a function whose last argument is its result."""
        out = result()
        self.call(slot, *arguments, byref(out))
        return out

    def options(self, *providers):
        """Each provider is a name and a dictionary."""
        options = self.make("CreateSessionOptions")
        for name, given in providers:
            values = [str(value) for value in given.values()]
            self.call("SessionOptionsAppendExecutionProvider", options, name, list(given), values, len(given))
        return options

    def session(self, model, options=None):
        return self.make("CreateSession", self.env, model, options)

    def memory(self, name="Cpu"):
        return self.make("CreateMemoryInfo", name, 0, 0, 0)

    def tensor(self, values, allocator=None):
        """A copy of float32 values, by default on the host."""
        array = np.array(values, np.float32)
        allocator = allocator or self.make("GetAllocatorWithDefaultOptions")
        copy = self.make("CreateTensorAsOrtValue", allocator, list(array.shape), array.ndim, FLOAT)
        self.call("CopyTensors", self.env, [self.view(array)], [copy], None, 1)
        return copy

    def view(self, array, memory="Cpu"):
        buffer = (c_void_p(array.ctypes.data), array.nbytes, list(array.shape), array.ndim, FLOAT)
        return self.make("CreateTensorWithDataAsOrtValue", self.memory(memory), *buffer)

    def values(self, tensor):
        info = self.make("GetTensorTypeAndShape", tensor)
        shape = (c_int64 * self.make("GetDimensionsCount", info, result=c_int64).value)()
        self.call("GetDimensions", info, shape, len(shape))
        array = np.empty(tuple(shape), np.float32)
        self.call("CopyTensors", self.env, [tensor], [self.view(array)], None, 1)
        return array.tolist()

    def run(self, session, feeds, output="y", into=None):
        out = c_void_p(into.value if into else None)
        self.call("Run", session, None, list(feeds), list(feeds.values()), len(feeds), [output], 1, byref(out))
        return out
