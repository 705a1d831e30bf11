"""The module-level functions that describe or set up the process."""

import platform

from keelrt import _native
from keelrt._errors import DeviceUnavailable
from keelrt._records import DeviceInfo
from keelrt._values import CPU_ORDINAL


def gpus() -> list[DeviceInfo]:
    """Starts the driver and lists the GPUs that KeelRT can use. With none, DeviceUnavailable gives the reason."""
    usable, refusals = [], []
    for ordinal in range(_native.gpu_count()):
        try:
            usable.append(DeviceInfo(*_native.device_info(ordinal)))
        except DeviceUnavailable as error:
            refusals.append(error)
    if not usable:
        raise refusals[0]
    return usable


def get_version_string() -> str:
    return _native.version()


def get_build_info() -> str:
    return f"KeelRT {_native.version()}\n{_native.build_info()}"


def print_debug_info() -> None:
    print(f"{get_build_info()}Python {platform.python_version()} on {platform.platform()}")
    print(DeviceInfo(*_native.device_info(CPU_ORDINAL)))
    try:
        print(*gpus(), sep="\n")
    except DeviceUnavailable as error:
        print(f"No GPU: {error.args[0]}")


def set_seed(seed: int, /) -> None:
    """Makes the random operators that have no seed of their own repeat, in sessions that are made afterwards."""
    _native.set_random_seed(seed % 2**64)


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """KeelRT needs none of those libraries."""


def set_default_logger_verbosity(level: int, /) -> None:
    """KeelRT has no verbose log."""


def enable_telemetry_events() -> None:
    """KeelRT has no telemetry."""


def disable_telemetry_events() -> None:
    """KeelRT has no telemetry."""
