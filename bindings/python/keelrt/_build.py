"""keelrt.build: tunes a model and saves it as an engine file."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence

from keelrt._errors import InvalidArgument, NoSuchFile
from keelrt._options import BuildOptions, Profile, SessionOptions, Shape
from keelrt._session import InferenceSession


def build(
    model: str | os.PathLike[str] | bytes,
    output: str | os.PathLike[str] | None = None,
    *,
    shapes: Mapping[str, Shape] | None = None,
    profiles: Profile | Sequence[Profile] = (),
    precision: str = "",
    node_precisions: Mapping[str, str] | None = None,
    level: int | None = None,
    workspace_limit: int | None = None,
    timing_cache: str | os.PathLike[str] | None = None,
    engine_cache: str | os.PathLike[str] | None = None,
    progress: bool | Callable[[float, str], bool | None] = False,
    device: str = "",
    threads: int = 0,
    cpu_isa: str = "",
    gpu_tier: str = "",
    gpu_memory_limit: int = 0,
) -> InferenceSession:
    """Returns the tuned session, and writes its engine file to `output` if that is given.

    A profile maps the names of inputs to their min, opt and max shapes; `shapes` adds one in which the three are equal.
    `progress` is True for a bar on standard error, or a function of the fraction done and the activity, which may
    return False to end the timing early. The model may be an engine file, whose options stand where none are given.
    """
    if output is not None and not os.path.isdir(folder := os.path.realpath(os.path.dirname(output))):
        raise NoSuchFile(f"{os.fspath(output)}: there is no folder {folder}")
    if output is not None and timing_cache is not None and os.path.realpath(output) == os.path.realpath(timing_cache):
        raise InvalidArgument(f"{os.fspath(output)} cannot be both the engine file and the timing cache")
    all_profiles = [profiles] if isinstance(profiles, Mapping) else list(profiles)
    if shapes:
        all_profiles.append({name: (shape, shape, shape) for name, shape in shapes.items()})
    tuning = BuildOptions(
        profiles=all_profiles,
        node_precisions=node_precisions or {},
        level=level,
        workspace_limit=workspace_limit,
        timing_cache=timing_cache,
        engine_cache=engine_cache,
        on_progress=_draw_bar if progress is True else progress or None,
    )
    options = SessionOptions(
        device=device,
        precision=precision,
        intra_op_num_threads=threads,
        cpu_isa=cpu_isa,
        gpu_tier=gpu_tier,
        gpu_memory_limit=gpu_memory_limit,
        build=tuning,
    )
    session = InferenceSession(model, options)
    if output is not None:
        session.save(output)
    return session


def _draw_bar(fraction: float, activity: str) -> None:
    bar = "#" * int(fraction * 28)
    print(
        f"\r[{bar:28}] {fraction:4.0%} {activity:42.42}", end="\n" if fraction == 1 else "", file=sys.stderr, flush=True
    )
