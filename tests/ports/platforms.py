"""Runs the programs of each platform: this machine's directly, and Arm64's under qemu-user."""

import dataclasses
import os
import subprocess
from pathlib import Path

import numpy as np

from port_packages import PortBuild


@dataclasses.dataclass
class Platform:
    name: str
    keelrt_program: Path | None
    build: PortBuild | None = None
    emulator: tuple = ()
    env: dict = dataclasses.field(default_factory=dict)

    def run(self, program, *arguments, status=0, env=None, cwd=None):
        command = [*self.emulator, program, *map(str, arguments)]
        settings = {**os.environ, **self.env, **(env or {})}
        done = subprocess.run(command, env=settings, cwd=cwd, capture_output=True, encoding="utf-8", timeout=1800)
        assert done.returncode == status, f"{done.args}\n{done.stdout[-6000:]}{done.stderr}"
        return done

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
