"""NVIDIA's clients, unchanged. Each is installed on first use, unless the machine has it."""

import functools
import hashlib
import importlib.util
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from server_support import BUILD

from package.release_tools import ROOT, run

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keelrt"


def installed(name, *pip_arguments):
    folder = CACHE / f"{name}-{hashlib.sha256(repr((pip_arguments, sys.version)).encode()).hexdigest()[:12]}"
    if not folder.exists():
        if (BUILD / ".keelrt-pack").exists():
            pytest.skip(f"{name} is not installed, and the tests of a packed build install nothing")
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", f"{scratch}/new", *pip_arguments)
            if not folder.exists():  # another process may have been quicker
                os.rename(f"{scratch}/new", folder)
    return folder


def triton(name):
    """The module tritonclient.NAME."""
    if not importlib.util.find_spec("tritonclient"):
        lines = (HERE / "requirements.txt").read_text().splitlines()
        sys.path.append(str(installed("tritonclient", *(line for line in lines if not line.startswith("#")))))
    return importlib.import_module(f"tritonclient.{name}")


@functools.cache
def perf_analyzer():
    """Its command. It needs glibc 2.38, and on an older system pip would choose an empty release of that name."""
    if program := shutil.which("perf_analyzer"):
        return [program]
    wheel = ["--platform", "manylinux_2_38_x86_64", "--only-binary", ":all:", "perf-analyzer==2.60.0"]
    program = installed("perf-analyzer", *wheel) / "perf_analyzer/bin/perf_analyzer"
    if tuple(map(int, platform.libc_ver()[1].split("."))) >= (2, 38):
        return [program]
    run(ROOT / "scripts/setup/conda-env.sh", HERE / "newer-glibc.yml", CACHE / "newer-glibc")
    glibc = CACHE / "newer-glibc/x86_64-conda-linux-gnu/sysroot/lib64"
    return [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{sys.prefix}/lib", program]


class Client:
    """One of the two clients, with its module's classes at hand."""

    def __init__(self, protocol, server, **options):
        self.protocol = protocol
        self.module = triton(protocol)
        self.raw = self.module.InferenceServerClient(getattr(server, protocol), **options)
        self.Error = triton("utils").InferenceServerException

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.raw.close()

    def inputs(self, **arrays):
        described = []
        for name, array in arrays.items():
            described.append(
                self.module.InferInput(name, list(array.shape), triton("utils").np_to_triton_dtype(array.dtype))
            )
            described[-1].set_data_from_numpy(array)
        return described

    def ask(self, method, *arguments, **options):
        """As JSON, whichever the protocol."""
        return getattr(self.raw, method)(
            *arguments, **options, **({"as_json": True} if self.protocol == "grpc" else {})
        )

    def shared(self, name, region, size, offset=0, shape=None, datatype="FP32"):
        """An input in shared memory if it has a shape, and else an output."""
        tensor = self.module.InferInput(name, shape, datatype) if shape else self.module.InferRequestedOutput(name)
        tensor.set_shared_memory(region, size, offset)
        return tensor
