"""Runs the programs of each platform: this machine's directly, Arm64's under qemu-user, Windows' under Wine."""

import contextlib
import dataclasses
import os
import shutil
import subprocess
from pathlib import Path, PureWindowsPath

import numpy as np

from package.port_packages import PortBuild
from package.release_tools import run

# Wine 8.0 lacks this part of Windows, which tokenizers needs like any program that is written in Rust.
BCRYPT_PRIMITIVES = """
#include <windows.h>
#include <ntsecapi.h>
BOOL ProcessPrng(BYTE* bytes, SIZE_T size) { return RtlGenRandom(bytes, size); }
"""


@dataclasses.dataclass
class Platform:
    name: str
    keelrt_program: Path | None
    build: PortBuild | None = None
    emulator: tuple = ()
    env: dict = dataclasses.field(default_factory=dict)

    @property
    def is_windows(self):
        return self.name == "windows-x64"

    def word(self, argument):
        """As a user of the platform would type it. Wine's drive Z: is this machine's root."""
        return str(PureWindowsPath("Z:", argument) if self.is_windows and isinstance(argument, Path) else argument)

    def run(self, program, *arguments, status=0, env=None, cwd=None):
        command = [*self.emulator, program, *map(self.word, arguments)]
        settings = {**os.environ, **self.env, **(env or {})}
        # Python for Windows writes to a pipe in its legacy code page.
        text = {"encoding": "utf-8", "errors": "replace"}
        done = subprocess.run(command, env=settings, cwd=cwd, capture_output=True, timeout=1800, **text)
        assert done.returncode == status, f"{done.args}\n{done.stdout[-6000:]}{done.stderr}"
        return done

    def mingw(self, name):
        return self.build.environments / f"tools/bin/x86_64-w64-mingw32-{name}"

    def compile(self, compiler, *arguments):
        run(self.mingw(compiler), *arguments)

    def keelrt(self, *arguments, **options):
        return self.run(self.keelrt_program, *arguments, **options)

    def outputs(self, model, feed, folder, *flags, **options):
        inputs, outputs = folder / "inputs.npz", folder / f"{self.name}.npz"
        np.savez(inputs, **feed)
        self.keelrt("run", model, *(("--input", inputs) if feed else ()), "--output", outputs, *flags, **options)
        with np.load(outputs) as saved:
            return list(saved.values())


def under_qemu(build):
    tools = build.environments / "tools"
    emulator = (tools / "bin/qemu-execve-aarch64", "-L", tools / "aarch64-conda-linux-gnu/sysroot")
    # As in Graviton2 and Ampere Altra: dot products, and nothing later.
    return Platform(build.name, None, build, emulator, {"QEMU_CPU": "neoverse-n1"})


@contextlib.contextmanager
def under_wine(build, prefix):
    """In a new Windows of its own, in the folder `prefix`."""
    assert shutil.which("wine"), "Wine is not installed. In Debian: scripts/install-debian.sh wine wine64"
    env = {"WINEPREFIX": str(prefix), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8", "DISPLAY": ""}

    def quietly(*command, **settings):
        # Windows' services live on, and would hold a pipe open.
        silence = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=os.environ | env | settings, check=True, timeout=600, **silence)

    quietly("wineserver", "--persistent")
    try:
        # Without these two it would offer to download Mono and Gecko.
        quietly("wine", "wineboot", "--init", WINEDLLOVERRIDES="mscoree,mshtml=")
        quietly("wine", "winecfg", "-v", "win10")
        system = prefix / "drive_c/windows/system32"
        (runtime := system / "ucrtbase.dll").unlink()
        shutil.copy(build.environments / "libraries/ucrtbase.dll", runtime)
        # Microsoft's C runtime, not Wine's. Without a debugger, a crash ends the program. Wine's WMI crashes Python.
        overrides = {"WINEDLLOVERRIDES": "ucrtbase=n;winedbg.exe=;wbemprox="}
        windows = Platform(build.name, None, build, ("wine",), env | overrides)
        (source := prefix / "bcryptprimitives.c").write_text(BCRYPT_PRIMITIVES)
        windows.compile("gcc", "-shared", source, "-o", system / "bcryptprimitives.dll")
        yield windows
    finally:
        quietly("wineserver", "--kill")
        shutil.rmtree(prefix, ignore_errors=True)
