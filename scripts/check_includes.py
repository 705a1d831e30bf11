"""Fails if a source file includes a layer that it may not, or calls the operating system outside src/os."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

BACK_ENDS = ("backends/cpu", "backends/cuda")
PUBLIC = "keelrt"  # include/keelrt

# A layer may include these, and whatever they may include.
USES: dict[str, tuple[str, ...]] = {
    PUBLIC: (),
    "base": (),
    "nvidia": ("base",),
    "shape": ("base",),
    "ir": ("shape",),
    "reference": ("ir",),
    "frontend": ("shape",),
    "onnx": ("frontend", "reference"),
    "compiler/passes": ("plan", "reference"),
    "plan": ("shape",),
    "compiler": ("compiler/passes",),
    "runtime": ("plan",),
    "source": ("frontend", "ir", "runtime"),
    "piecewise": ("onnx", "source"),
    "tuning": ("runtime",),
    "archive": ("onnx", "tuning"),
    "verify": ("compiler/passes", "runtime"),
    **{f"{name}/kernels": ("base",) for name in BACK_ENDS},
    "backends/cpu/device": ("backends/cpu/kernels", "plan"),
    "backends/cuda/device": ("backends/cuda/kernels", "nvidia", "plan"),
    **{name: (f"{name}/device", "compiler") for name in BACK_ENDS},
    "session": (PUBLIC, "source", "tuning", "verify", *BACK_ENDS),
    "session/build": ("archive", "session"),
    "session/onnx": ("archive", "piecewise", "session"),
    "generation": ("session/onnx",),
    "api": ("generation", "session/build"),
    **{f"tools/{name}": (PUBLIC, "base") for name in ("common", "kserve")},
    "tools/diagnose": (PUBLIC, "nvidia"),
    "tools/images": ("tools/common", "tools/diagnose"),
    "tools/cli": ("tools/images",),
    "tools/server": ("tools/common", "tools/diagnose", "tools/kserve"),
    "tools/perf": ("tools/common", "tools/kserve"),
    "ort_options": (PUBLIC, "nvidia"),
    "ort_profile": (PUBLIC, "base"),
    "python": ("ort_options", "ort_profile"),
    "onnxruntime_c": ("ort_options", "ort_profile"),
}

# Folders that belong to another's layer.
PART_OF = {"os": "base"}

SUFFIXES = {".c", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".inc"}
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
SYSTEM_HEADER = re.compile(r"(sys|linux)/.*|(dlfcn|fcntl|pthread|sched|unistd|windows)\.h")


def layer_of(path: str) -> str | None:
    folders = (folder.as_posix() for folder in PurePosixPath(path).parents)
    return next((PART_OF.get(folder, folder) for folder in folders if folder in USES or folder in PART_OF), None)


def visible_from(layer: str) -> set[str]:
    return {layer}.union(*(visible_from(used) for used in USES[layer]))


def faults(*roots: Path) -> Iterator[str]:
    """Each root is on the include path."""
    for root, file in sorted((top, each) for top in roots for each in top.rglob("*") if each.suffix in SUFFIXES):
        name = file.relative_to(root).as_posix()
        layer = layer_of(name)
        if layer is None:
            yield f"{root.name}/{name}: its folder is not a layer in {Path(__file__).name}"
            continue
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            header, place = match[1], f"{root.name}/{name}:{number}"
            if ".." in header.split("/"):
                yield f"{place}: write {header} relative to {root.name}/"
            elif SYSTEM_HEADER.fullmatch(header) and not name.startswith("os/"):
                yield f"{place}: {header} belongs in src/os"
            elif (used := layer_of(header)) and used not in visible_from(layer):
                yield f"{place}: {layer} may not include {header}"


if __name__ == "__main__":
    project = Path(__file__).resolve().parent.parent
    sys.exit("\n".join(faults(project / "src", project / "bindings")) or 0)
