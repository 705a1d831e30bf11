"""What sessions share within a process, and how that is put right in the child of a fork."""

import functools
import os
import threading
import weakref
from typing import TYPE_CHECKING, Protocol

from keelrt import _native

if TYPE_CHECKING:
    from concurrent.futures import Executor


class SurvivesFork(Protocol):
    def _after_fork(self) -> None: ...


_sessions: weakref.WeakValueDictionary[int, SurvivesFork] = weakref.WeakValueDictionary()


def register(session: SurvivesFork) -> None:
    _sessions[id(session)] = session


@functools.cache
def background() -> "Executor":
    """The threads of run_async(). Python waits for their work before it exits."""
    from concurrent.futures import ThreadPoolExecutor  # It is slow to import.

    return ThreadPoolExecutor(4, "keelrt")


def _in_child() -> None:
    _native.set_main_thread(threading.get_ident())
    background.cache_clear()
    for session in list(_sessions.values()):
        session._after_fork()


_native.set_main_thread(threading.main_thread().ident or 0)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
