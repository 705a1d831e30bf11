"""Where ONNX Runtime defines its exceptions and options."""

from .. import *  # noqa: F403
from .. import Error, Unsupported

NotImplemented = Unsupported


# KeelRT raises none of these. They exist for the programs that catch them.
class NoModel(Error): ...


class EngineError(Error): ...


class ModelLoaded(Error): ...


class ModelLoadCanceled(Error): ...


class ModelRequiresCompilation(Error): ...


class DeviceReset(Error): ...


class NotFound(Error): ...
