"""Which runtime an environment or a running process uses."""

import contextlib
import ctypes
import importlib.metadata
import mmap
import os
import re
import sys
from pathlib import Path

import keelrt
from keelrt._errors import InvalidArgument
from keelrt._replace import installed_folders
from keelrt._startup import _keelrt_hook as hook

_KEELRT = re.compile(r"libkeelrt\.(so|dll)")
# Packages that bundle the C library may add a hash to its name.
_ONNXRUNTIME = re.compile(
    r"(lib)?onnxruntime(-[0-9a-f]{8,})?\.(so|dll)[.\d]*|onnxruntime_pybind11_state.*", re.IGNORECASE
)
# KeelRT's C library has the name of ONNX Runtime's, but is linked to this.
_KEELRT_MARK = b"keelrt_engine_from_file"


def in_environment() -> str:
    if installed := hook.installed():
        return (
            f"`import onnxruntime` gives KeelRT {keelrt.__version__}, as version {hook.reported_version()}, "
            f"because {installed.why_keelrt}."
        )
    advice = (
        f"{hook.OFF_VARIABLE}=1 keeps KeelRT out of its place."
        if os.environ.get(hook.OFF_VARIABLE) == "1"
        else "`python -m keelrt --enable` puts KeelRT in its place."
    )
    if not (folders := installed_folders()):
        return f"`import onnxruntime` fails, since ONNX Runtime is not installed. {advice}"
    names = importlib.metadata.packages_distributions().get(hook.NAME, [])
    release = "".join(f" {importlib.metadata.version(name)}" for name in names[:1])
    return f"`import onnxruntime` gives ONNX Runtime{release}, from {folders[0]}. {advice}"


def in_process(process: int) -> str:
    """A line for the process, and one for each descendant that has loaded a runtime."""
    try:
        lines = [f"Process {process} has loaded {_runtimes(process) or 'neither KeelRT nor ONNX Runtime'}."]
    except FileNotFoundError:
        raise InvalidArgument(f"there is no process {process}") from None
    except PermissionError:
        raise InvalidArgument(f"process {process} cannot be inspected; ask as its user") from None
    for child in _descendants(process):
        with contextlib.suppress(OSError):  # It may have ended.
            if child != os.getpid() and (runtimes := _runtimes(child)):
                lines.append(f"Its worker {child} has loaded {runtimes}.")
    return "\n".join(lines)


def _runtimes(process: int) -> str:
    found = []
    for path in _libraries(process):
        name = os.path.basename(path)
        if _KEELRT.fullmatch(name):
            found.append(f"KeelRT ({path})")
        elif _ONNXRUNTIME.fullmatch(name) and not _is_ours(process, path):
            found.append(f"ONNX Runtime ({path})")
    return " and ".join(sorted(found))


def _is_ours(process: int, path: str) -> bool:
    try:
        with (
            open(path if sys.platform == "win32" else f"/proc/{process}/root{path}", "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
        ):
            return contents.find(_KEELRT_MARK) >= 0
    except (OSError, ValueError):  # It has been removed since it was loaded.
        return Path(path).parent.name == "keelrt-onnxruntime" or Path(path).parent.match("keelrt/capi")


if sys.platform == "win32":

    def _libraries(process: int) -> set[str]:
        kernel, handle_type = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.c_void_p
        kernel.OpenProcess.restype = handle_type
        query_and_read, access_denied = 0x410, 5
        if not (handle := handle_type(kernel.OpenProcess(query_and_read, False, process))):
            raise PermissionError if ctypes.get_last_error() == access_denied else FileNotFoundError
        try:
            modules, size, name = (handle_type * 8192)(), ctypes.c_ulong(), ctypes.create_unicode_buffer(32768)
            if not kernel.K32EnumProcessModules(handle, modules, ctypes.sizeof(modules), ctypes.byref(size)):
                raise ctypes.WinError(ctypes.get_last_error())
            loaded = map(handle_type, modules[: size.value // ctypes.sizeof(handle_type)])
            return {name.value for each in loaded if kernel.K32GetModuleFileNameExW(handle, each, name, len(name))}
        finally:
            kernel.CloseHandle(handle)

    def _descendants(process: int) -> list[int]:
        return []

else:

    def _libraries(process: int) -> set[str]:
        rows = (line.split(maxsplit=5) for line in Path(f"/proc/{process}/maps").read_bytes().splitlines())
        return {os.fsdecode(row[5]).removesuffix(" (deleted)") for row in rows if len(row) == 6}

    def _descendants(process: int) -> list[int]:
        children: dict[int, list[int]] = {}
        for status in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                parent = status.read_bytes().rpartition(b")")[2].split()[1]
                children.setdefault(int(parent), []).append(int(status.parent.name))
        family = [process]
        for member in family:
            family += sorted(children.get(member, []))
        return family[1:]
