"""The options of ONNX Runtime's CUDA and TensorRT providers, as bindings/ort_options reads them."""

from collections.abc import Mapping
from typing import NamedTuple

from keelrt import _native
from keelrt._options import BuildOptions, ProviderOptions, Shape

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"


class GpuRequest(NamedTuple):
    ordinal: int
    precision: str  # "" for the providers' default: tf32 where the card has it
    stream: int
    build: BuildOptions | None
    options: dict[str, str]  # as get_provider_options() gives them


def read_gpu_options(provider: str, given: ProviderOptions) -> GpuRequest:
    ordinal, precision, stream, tuning, listed = _native.read_provider(provider, encoded_entries(given))
    build = None
    if tuning is not None:
        ranges, level, workspace_limit, timing_cache, engine_cache = tuning
        profiles: dict[int, dict[str, tuple[Shape, Shape, Shape]]] = {}
        for name, profile, least, usual, most in ranges:
            profiles.setdefault(profile, {})[_decoded(name)] = (least, usual, most)
        build = BuildOptions(
            profiles=list(profiles.values()),
            level=level,
            workspace_limit=workspace_limit,
            timing_cache=_decoded(timing_cache) or None,
            engine_cache=_decoded(engine_cache) or None,
        )
    options = {_decoded(key): _decoded(value) for key, value in listed}
    return GpuRequest(ordinal, precision, stream, build, options)


def attempts_for(providers: Mapping[str, ProviderOptions], config: Mapping[str, str]) -> list[tuple[str, int, bool]]:
    """The providers to try in turn: each one's name, its memory limit, and whether the next may stand in for it."""
    listed = [(name, encoded_entries(given) if name in (CUDA, TENSORRT) else []) for name, given in providers.items()]
    return _native.provider_attempts(listed, encoded_entries(config))


def encoded_entries(given: ProviderOptions) -> list[tuple[bytes, bytes]]:
    return [(_encoded(key), _encoded(value)) for key, value in given.items()]


def _encoded(value: object) -> bytes:
    """A path may hold lone surrogates, which must come back as they went."""
    return str(value).encode(errors="surrogatepass")


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogatepass")
