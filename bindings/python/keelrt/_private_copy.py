"""Loads a shared library a second time, with global variables of its own.

A library of custom operators keeps one runtime's API in such a variable, and crashes if another runtime then uses it.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import struct
import sys
import tempfile
from pathlib import Path

from keelrt._errors import OperatorFailed

_SHT_DYNSYM, _STB_WEAK, _STB_GNU_UNIQUE = 11, 2, 10
_IN_NAMESPACE_STD = re.compile(rb"_Z(GV)?Z?NK?S[ts]")


@functools.cache
def load(path: str) -> str:
    """Returns the name under which the system knows the copy."""
    try:
        # Its dependencies may be found only from its own folder, and the copy then shares them.
        ctypes.CDLL(path)
    except OSError:
        return path  # The caller's attempt reports why.
    image = bytearray(Path(path).read_bytes())
    with tempfile.TemporaryDirectory(prefix="keelrt-") as folder:
        copy = Path(folder, os.path.basename(path))
        if sys.platform == "win32":
            # Windows deletes no file that is loaded, so all of a user's processes share one copy.
            copy.write_bytes(image)
            written, copy = copy, Path(folder).with_name(f"keelrt-{hashlib.sha256(image).hexdigest()[:32]}.dll")
            with contextlib.suppress(FileExistsError):
                written.rename(copy)
        else:
            _weaken_unique_symbols(image)
            copy.write_bytes(image)
        try:
            ctypes.CDLL(str(copy))
        except OSError as error:
            raise OperatorFailed(f"{path}: its private copy cannot be loaded; set TMPDIR elsewhere: {error}") from None
    return str(copy)


def _weaken_unique_symbols(elf: bytearray) -> None:
    """GCC marks the static variables of inline functions as unique, and the loader shares those between all libraries.

    Those of the C++ library must stay shared.
    """
    start, size, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = [struct.unpack_from("<4xI16xQQI", elf, start + index * size) for index in range(count)]
    for kind, offset, length, names in sections:
        for symbol in range(offset, offset + length, 24) if kind == _SHT_DYNSYM else ():
            name, info = struct.unpack_from("<IB", elf, symbol)
            if info >> 4 == _STB_GNU_UNIQUE and not _IN_NAMESPACE_STD.match(elf, sections[names][1] + name):
                elf[symbol + 4] = _STB_WEAK << 4 | info & 0xF
