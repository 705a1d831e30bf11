"""ONNX Runtime's execution providers, read as KeelRT's devices."""

from collections.abc import Mapping, Sequence

from keelrt._errors import InvalidArgument, notify

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

type ProviderOptions = Mapping[str, object]
type Provider = str | tuple[str, ProviderOptions]


def devices_for(providers: Sequence[Provider], provider_options: Sequence[ProviderOptions] | None) -> list[str]:
    """The devices to try, in order."""
    devices = []
    for name, options in _paired(providers, provider_options):
        if name not in (CPU, CUDA, TENSORRT):
            notify(f"KeelRT has no provider {name!r} and skips it; it has {CUDA} and {CPU}.")
            continue
        if ignored := [key for key in options if key != "device_id"]:
            notify(f"KeelRT ignores these options of {name}: {', '.join(map(str, ignored))}.")
        devices.append("cpu" if name == CPU else f"cuda:{options.get('device_id', 0)}")
    return list(dict.fromkeys(devices)) or ["cpu"]


def providers_for(device: str) -> list[str]:
    return [CPU] if device == "cpu" else [CUDA, CPU]


def _paired(
    providers: Sequence[Provider], provider_options: Sequence[ProviderOptions] | None
) -> list[tuple[str, ProviderOptions]]:
    if isinstance(providers, str):
        raise InvalidArgument(f"providers must be a list, such as [{providers!r}]")
    names = [provider for provider in providers if isinstance(provider, str)]
    if provider_options:
        if not len(names) == len(providers) == len(provider_options):
            raise InvalidArgument("provider_options needs one dictionary for each provider, and providers as names")
        return list(zip(names, provider_options, strict=True))
    return [(provider, {}) if isinstance(provider, str) else provider for provider in providers]
