"""Lists of ONNX Runtime's execution providers."""

import functools
from collections.abc import Mapping, Sequence

from keelrt import _native
from keelrt._errors import InvalidArgument
from keelrt._gpu_options import CUDA, TENSORRT
from keelrt._options import Provider, ProviderOptions

CPU = "CPUExecutionProvider"


@functools.cache
def has_gpu() -> bool:
    return _native.has_gpu()


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    """The GPU's providers are listed only where there is a GPU, since programs ask for whatever is listed."""
    return get_all_providers() if has_gpu() else [CPU]


def get_device() -> str:
    return "GPU" if has_gpu() else "CPU"


def paired(
    providers: Sequence[Provider], provider_options: Sequence[ProviderOptions] | None
) -> dict[str, dict[str, object]]:
    """The options of each provider, in order. Only the first mention of a provider counts."""
    if isinstance(providers, str):
        raise InvalidArgument(f"providers must be a list, such as [{providers!r}]")
    entries: list[object] = list(providers)
    if provider_options:
        if len(providers) != len(provider_options) or not all(isinstance(name, str) for name in providers):
            raise InvalidArgument("provider_options needs one dictionary for each provider, and providers as names")
        entries = list(zip(providers, provider_options, strict=True))
    pairs: dict[str, dict[str, object]] = {}
    for entry in entries:
        match entry:
            case str(name):
                pairs.setdefault(name, {})
            case (str(name), Mapping() as options):
                pairs.setdefault(name, dict(options))
            case _:
                raise InvalidArgument(f"a provider is a name or a pair of a name and a dictionary, not {entry!r}")
    return pairs
