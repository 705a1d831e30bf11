"""An object in a process of its own.

Each engine is measured in a fresh process, so that its memory and its libraries are its own, and so that a crash or a
hang costs one case.
"""

import faulthandler
import importlib
import multiprocessing
import signal
import traceback
from multiprocessing.connection import Connection
from typing import Any, Self


class RemoteError(Exception):
    """The process raised, crashed or ran out of time, and is gone."""


class Remote:
    """Calls `factory` ("module.name", which this process need not be able to import) and holds the result."""

    def __init__(self, label: str, factory: str, *arguments: object, timeout: float) -> None:
        self.label, self._timeout = label, timeout
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, factory, arguments))
        self._process.start()
        other_end.close()
        self._reply("set-up", timeout)

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        try:
            self._pipe.send((method, arguments))
        except OSError:
            raise self._failure(method, "its process is gone") from None
        return self._reply(method, timeout or self._timeout)

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def close(self) -> None:
        self._process.kill()
        self._process.join(10)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _reply(self, step: str, timeout: float) -> Any:
        if not self._pipe.poll(timeout):
            raise self._failure(step, f"no answer in {timeout:.0f} s")
        try:
            succeeded, value = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(5)
            code = self._process.exitcode or 0
            raise self._failure(step, f"crashed ({signal.strsignal(-code) if code < 0 else f'exit {code}'})") from None
        if not succeeded:
            raise self._failure(step, value)
        return value

    def _failure(self, step: str, cause: str) -> RemoteError:
        self.close()
        return RemoteError(f"{self.label}, {step}: {cause}")


def kill_all() -> None:
    for process in multiprocessing.active_children():
        process.kill()


def _serve(pipe: Connection, factory: str, arguments: tuple[object, ...]) -> None:
    faulthandler.enable()
    try:
        module, name = factory.rsplit(".", 1)
        target = getattr(importlib.import_module(module), name)(*arguments)
        pipe.send((True, None))
        while True:
            method, arguments = pipe.recv()
            pipe.send((True, getattr(target, method)(*arguments)))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        pass  # The parent is gone or going.
    except Exception as error:
        traceback.print_exc(limit=-3)
        pipe.send((False, f"{type(error).__name__}: {error}"))
