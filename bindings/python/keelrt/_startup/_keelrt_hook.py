"""The import hook that gives KeelRT under ONNX Runtime's name.

An enabled environment runs this as each process starts, so it is loaded apart from the package, and imports nothing
more until ONNX Runtime is asked for. It stands aside in a Python that has no KeelRT.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

NAME = "onnxruntime"
NEWEST_VERSION = "1.32.0"
VERSION_VARIABLE = "KEELRT_ONNXRUNTIME_VERSION"
OFF_VARIABLE = "KEELRT_DISABLE"
FOLDER = os.path.dirname(os.path.abspath(__file__))
# These bring a copy of ONNX Runtime's C library, and are linked to it.
LINKED_PACKAGES = ("sherpa_onnx",)


def reported_version() -> str:
    return os.environ.get(VERSION_VARIABLE) or NEWEST_VERSION


def installed() -> "Hook | None":
    """This file may have been loaded under two names, so the hook is not known by its class."""
    return next((each for each in sys.meta_path if hasattr(each, "why_keelrt")), None)  # type: ignore[return-value]


def install(reason: str, version: str = "") -> None:
    if installed() or os.environ.get(OFF_VARIABLE) == "1":
        return
    if version:
        os.environ.setdefault(VERSION_VARIABLE, version)
    sys.meta_path.insert(0, Hook(reason))


def installing_code(reason: str, version: str = "") -> str:
    """One line that calls install() in another process, and does nothing once this file is gone."""
    code = (
        f"sys.path.append({FOLDER!r})\n"
        "try: import _keelrt_hook\n"
        "except ImportError: pass\n"
        f"else: _keelrt_hook.install({reason!r}, {version!r})\n"
        "finally: sys.path.pop()"
    )
    return f"import sys; exec({code!a}, {{'sys': sys}})"


def _package_file() -> str | None:
    from importlib.util import find_spec

    spec = find_spec("keelrt")
    return spec.origin if spec else None


class Hook:
    """A finder of modules and distributions, and the loader of the module `onnxruntime`."""

    def __init__(self, reason: str) -> None:
        self.why_keelrt = reason

    def find_spec(
        self, fullname: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        parent, _, name = fullname.rpartition(".")
        if not (NAME in (fullname, parent) or fullname in LINKED_PACKAGES) or not (origin := _package_file()):
            return None
        if fullname == NAME:
            from importlib.machinery import ModuleSpec

            spec = ModuleSpec(NAME, self, origin=origin, is_package=True)  # type: ignore[arg-type]
            spec.has_location = True
            # onnxruntime-genai looks for the C library in the package's capi.
            spec.submodule_search_locations = [os.path.dirname(origin)]
            return spec
        from keelrt import _replace

        if parent:
            return _replace.find_submodule(name)
        _replace.load_c_library()
        return None

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from keelrt import _replace

        _replace.fill(module)

    def find_distributions(self, context: "DistributionFinder.Context | None" = None) -> "Iterator[Distribution]":
        """Programs look for onnxruntime-gpu before they use CUDA, and some install it if it is missing."""
        wanted = (getattr(context, "name", None) or "").lower().replace("_", "-").replace(".", "-")
        if wanted not in ("", NAME, f"{NAME}-gpu") or list(getattr(context, "path", sys.path)) != sys.path:
            return
        if not (origin := _package_file()):
            return
        if wanted in ("", NAME):
            yield _distribution(NAME, origin)
        # Many programs list every distribution to find their plug-ins, which must not start the GPU's driver.
        if wanted == f"{NAME}-gpu" or (not wanted and NAME in sys.modules):
            from keelrt._providers import has_gpu

            if has_gpu():
                yield _distribution(f"{NAME}-gpu", origin)


def _distribution(name: str, package_file: str) -> "Distribution":
    from importlib.metadata import Distribution
    from pathlib import Path

    fields = f"Name: {name}\nVersion: {reported_version()}\nSummary: KeelRT, in ONNX Runtime's place\n"
    texts = {"METADATA": f"Metadata-Version: 2.1\n{fields}", "top_level.txt": f"{NAME}\n"}

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return texts.get(filename)

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(package_file).parents[1] / path

    return StandIn()
