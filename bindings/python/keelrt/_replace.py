"""replace_onnxruntime(): an import hook that gives KeelRT under ONNX Runtime's name. It writes no file."""

import importlib
import importlib.abc
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType

import keelrt
from keelrt import _session
from keelrt._environment import ONNXRUNTIME_VERSION
from keelrt._errors import Error, notify
from keelrt._providers import has_gpu

_NAME = "onnxruntime"
_PACKAGE = os.path.dirname(__file__)
_OWN_SUBPACKAGES = ("capi", "transformers")
# Plain Python that works on models. It is used from an installed ONNX Runtime, and its sessions are then KeelRT's.
_BORROWED_SUBPACKAGES = ("backend", "datasets", "quantization", "tools", "transformers")


class InferenceSession(_session.InferenceSession):
    """Without providers it uses the CPU, as ONNX Runtime's does."""

    _default_device = "cpu"


def install() -> None:
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    installed = _installed_folders()
    before = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == _NAME}
    sys.meta_path.insert(0, _Finder(installed))
    Error._opens_as_onnxruntime = True
    importlib.import_module(_NAME)
    if before.get(_NAME) is not None:
        _rebind_globals(before)


def _installed_folders() -> list[str]:
    try:
        spec = importlib.util.find_spec(_NAME)
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or []) if spec else []


class _Finder(importlib.abc.Loader, importlib.metadata.DistributionFinder):
    def __init__(self, installed: list[str]) -> None:
        self._installed = installed

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname == _NAME:
            spec = ModuleSpec(_NAME, self, origin=keelrt.__file__, is_package=True)
            spec.has_location = True
            spec.submodule_search_locations = [_PACKAGE]  # onnxruntime-genai looks for the C library in its capi
            return spec
        parent, _, name = fullname.rpartition(".")
        if parent != _NAME:
            return None
        folders = self._installed * (name in _BORROWED_SUBPACKAGES) + [_PACKAGE] * (name in _OWN_SUBPACKAGES)
        return PathFinder.find_spec(fullname, folders)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(
            {name: getattr(keelrt, name) for name in keelrt.__all__},
            __doc__=keelrt.__doc__,
            __version__=ONNXRUNTIME_VERSION,
            version=ONNXRUNTIME_VERSION,
            get_version_string=lambda: ONNXRUNTIME_VERSION,
            package_name=_NAME,
            cuda_version="",
            InferenceSession=InferenceSession,
        )
        importlib.import_module(f"{_NAME}.capi")

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[importlib.metadata.Distribution]:
        """Programs look for onnxruntime-gpu before they use CUDA, and some install it if it is missing."""
        context = context or self.Context()
        wanted = re.sub(r"[-_.]+", "-", context.name or "").lower()
        if list(context.path) != sys.path:
            return
        if wanted in ("", _NAME):
            yield _Distribution(_NAME)
        if wanted in ("", f"{_NAME}-gpu") and has_gpu():
            yield _Distribution(f"{_NAME}-gpu")


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        summary = f"KeelRT {keelrt.__version__}, in ONNX Runtime's place"
        self._texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {ONNXRUNTIME_VERSION}\nSummary: {summary}\n",
            "top_level.txt": f"{_NAME}\n",
        }

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(_PACKAGE).parent / path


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
