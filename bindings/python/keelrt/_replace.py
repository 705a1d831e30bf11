"""The module `onnxruntime` that the import hook gives, and replace_onnxruntime(). Neither writes a file."""

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import BuiltinFunctionType, FunctionType, ModuleType

import keelrt
from keelrt import _children, _session
from keelrt._errors import Error, Unsupported, notify
from keelrt._startup import _keelrt_hook as hook

_NAME = hook.NAME
_PACKAGE = os.path.dirname(__file__)
C_LIBRARY = os.path.join(_PACKAGE, "capi", "onnxruntime.dll" if os.name == "nt" else "libonnxruntime.so")
_OWN_SUBPACKAGES = ("capi", "transformers")
# Plain Python that works on models. It is used from an installed ONNX Runtime, and its sessions are then KeelRT's.
_BORROWED_SUBPACKAGES = ("backend", "datasets", "quantization", "tools", "transformers")
_NATIVE_MODULE = "onnxruntime_pybind11_state"
# The modules of an ONNX Runtime that this process has loaded. Its native one can be initialised only once.
_displaced: dict[str, ModuleType] = {}


class InferenceSession(_session.InferenceSession):
    """Without providers it uses the CPU, as ONNX Runtime's does."""

    _default_device = "cpu"


def replace(version: str | None) -> None:
    _children.set_environment(version)
    before: dict[str, ModuleType] = {}
    if not hook.installed():
        before = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == _NAME}
        _displaced.update(before)
        hook.install("replace_onnxruntime() was called")
        if linked := [name for name in hook.LINKED_PACKAGES if name in sys.modules]:
            notify(f"{', '.join(linked)} stays on ONNX Runtime. Call replace_onnxruntime() before it is imported.")
    _children.reach_multiprocessing()
    _set_version(importlib.import_module(_NAME))
    if before.get(_NAME) is not None:
        _rebind_globals(before)


def fill(module: ModuleType) -> None:
    Error._opens_as_onnxruntime = True
    vars(module).update(
        {name: getattr(keelrt, name) for name in keelrt.__all__},
        __doc__=keelrt.__doc__,
        get_version_string=hook.reported_version,
        package_name=_NAME,
        cuda_version="",
        InferenceSession=InferenceSession,
    )
    _set_version(module)
    importlib.import_module(f"{_NAME}.capi")


def _set_version(module: ModuleType) -> None:
    version = _children.checked_version(hook.reported_version())
    vars(module).update(__version__=version, version=version)


def find_submodule(name: str) -> ModuleSpec | None:
    borrowed = installed_folders() if name in _BORROWED_SUBPACKAGES else []
    return PathFinder.find_spec(f"{_NAME}.{name}", borrowed + [_PACKAGE] * (name in _OWN_SUBPACKAGES))


def installed_folders() -> list[str]:
    """Where ONNX Runtime's own package is."""
    finders = (each for each in sys.meta_path if each is not hook.installed() and hasattr(each, "find_spec"))
    spec = next(filter(None, (finder.find_spec(_NAME, None) for finder in finders)), None)
    return list(spec.submodule_search_locations or []) if spec else []


def borrowed_function(name: str) -> Callable[..., object]:
    """A function of ONNX Runtime's native module, which is loaded at the first call."""

    def call(*arguments: object, **options: object) -> object:
        key = f"{_NAME}.capi.{_NATIVE_MODULE}"
        if key not in _displaced:
            spec = PathFinder.find_spec(_NATIVE_MODULE, [os.path.join(each, "capi") for each in installed_folders()])
            if spec is None or spec.loader is None:
                raise Unsupported(f"{name} is part of ONNX Runtime's quantiser; install onnxruntime to use it")
            os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # KeelRT starts no telemetry, not even another's.
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            _displaced[key] = module
        return getattr(_displaced[key], name)(*arguments, **options)

    return call


@functools.cache
def load_c_library() -> None:
    """The system then gives it to whatever is linked to a library of the same name."""
    import ctypes

    ctypes.CDLL(C_LIBRARY)


def _rebind_globals(before: dict[str, ModuleType]) -> None:
    """All of them, since a session of one library refuses the options of the other."""
    successors: dict[int, object] = {}
    for name, old in before.items():
        if (new := sys.modules.get(name)) is None:
            continue
        successors[id(old)] = new
        for key, value in vars(old).items():
            is_api = isinstance(value, type | FunctionType | BuiltinFunctionType)
            if is_api and (value.__module__ or "").startswith(_NAME) and hasattr(new, key):
                successors.setdefault(id(value), getattr(new, key))
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # does not wake a lazy module
            names.update({key: successors[id(value)] for key, value in list(names.items()) if id(value) in successors})
    session_class = getattr(before[_NAME], "InferenceSession", None)
    if isinstance(session_class, type) and (subclasses := type.__subclasses__(session_class)):
        listed = ", ".join(f"{each.__module__}.{each.__qualname__}" for each in subclasses)
        notify(f"These classes stay on ONNX Runtime: {listed}. Call replace_onnxruntime() before they are imported.")
