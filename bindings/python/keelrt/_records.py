"""The plain records that a session returns."""

from dataclasses import dataclass

from keelrt._options import Profile


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An axis is a size, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int  # 2**63 - 1 if the model gives none
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class EngineInfo:
    device: str
    device_name: str
    reason: str  # why this device was chosen
    kernels: str  # the instruction set or GPU tier
    precision: str


@dataclass(frozen=True)
class DeviceInfo:
    device: str
    device_name: str
    kernels: str


@dataclass(frozen=True)
class BuildInfo:
    """The fields are those of KeelrtBuildInfo in keelrt/build.h."""

    format_version: int
    level: int
    profiles: list[Profile]
    records: int
    timed: int
    improved: int
    tactics: int


@dataclass(frozen=True)
class Batching:
    """The fields are those of KeelrtBatching in keelrt/batching.h."""

    rows_are_independent: bool
    outputs_have_batch_axis: bool
    why_not_independent: str
    why_no_batch_axis: str


@dataclass(frozen=True)
class Origin:
    """An ONNX node that a step came from."""

    name: str  # the node's, or its first output's if it has none
    op_type: str


@dataclass(frozen=True)
class Step:
    """One kernel of a run."""

    kernel: str
    device: str
    nodes: str
    flops: float
    bytes: float
    seconds: float
    origins: tuple[Origin, ...] = ()  # `nodes` as data


def step_of(fields: tuple[str, str, str, float, float, float, list[tuple[str, str]]]) -> Step:
    """From an item of the native engine's profile."""
    return Step(*fields[:-1], tuple(Origin(*origin) for origin in fields[-1]))


@dataclass(frozen=True)
class OutputCheck:
    name: str
    error: float  # relative L2; for other types than floats, the share of elements that differ
    limit: float


@dataclass(frozen=True)
class Verification:
    verdict: str  # "agrees", "departs" or "overflows"
    summary: str
    nodes: str  # the first ONNX node that departs or overflows, with any that share its kernel
    kernel: str  # empty unless one kernel is to blame
    kernels_checked: int
    outputs: list[OutputCheck]

    @property
    def agrees(self) -> bool:
        return self.verdict == "agrees"


@dataclass(frozen=True)
class Ceilings:
    flops_per_second: float
    bytes_per_second: float
