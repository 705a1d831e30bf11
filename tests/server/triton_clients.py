"""NVIDIA's tritonclient, unchanged. It is installed from requirements.txt on first use, unless Python has it."""

import functools
import hashlib
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from release_tools import run


@functools.cache
def install():
    if importlib.util.find_spec("tritonclient"):
        return
    requirements = Path(__file__).with_name("requirements.txt")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keelrt"
    folder = cache / f"tritonclient-{hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", f"{scratch}/new", "-r", requirements)
            if not folder.exists():  # another process may have been quicker
                os.rename(f"{scratch}/new", folder)
    sys.path.append(str(folder))


def triton(name):
    """The module tritonclient.NAME."""
    install()
    return importlib.import_module(f"tritonclient.{name}")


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
