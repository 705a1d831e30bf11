"""The Pythons that the wheels are compiled for and tested on. Each is installed from conda-forge on first use.

python -m package.pythons PORT      prints the value of KEELRT_PYTHONS for linux-x64, linux-arm64 or windows-x64
"""

import dataclasses
import re
import shutil
import sys
from pathlib import Path

from package.release_tools import ROOT, ReleaseError, cache_folder, conda_environment, run


@dataclasses.dataclass(frozen=True)
class Port:
    conda_platform: str
    wheel_platform: str
    oldest: str
    stable_abi: str | None  # the first with nanobind's stable ABI; for this machine it is environment.yml's
    newest: str


PORTS = {
    "linux-x64": Port("linux-64", "manylinux_2_28_x86_64", "3.11.17", None, "3.15.1"),
    "linux-arm64": Port("linux-aarch64", "manylinux_2_28_aarch64", "3.11.15", "3.12.13", "3.14.4"),
    "windows-x64": Port("win-64", "win_amd64", "3.11.16", "3.12.14", "3.14.4"),
}


@dataclasses.dataclass(frozen=True)
class Python:
    port: str
    version: str

    def __str__(self) -> str:
        return self.version.rpartition(".")[0]

    @property
    def numpy(self) -> str:
        return "2.4.6" if str(self) == "3.11" else "2.5.4"

    def prefix(self) -> Path:
        """Its folder `packages` holds NumPy, whose headers differ between systems."""
        prefix = cache_folder("KEELRT_PORTS", "ports") / self.port / f"python-{self.version}"
        (file := prefix.with_name(f"{prefix.name}.yml")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"dependencies:\n  - python={self.version}\n")
        conda_environment(file, prefix, PORTS[self.port].conda_platform)
        self._install(prefix / "packages", f"numpy=={self.numpy}\n")
        return prefix

    def test_path(self) -> list[Path]:
        """The folders of the packages that tests/python_api imports."""
        prefix = self.prefix()
        self._install(prefix / "test-packages", (ROOT / "tests/python_api/requirements.txt").read_text())
        return [prefix / "packages", prefix / "test-packages"]

    def pip_options(self) -> list[str]:
        """With these, this machine's pip chooses the wheels for this Python."""
        platform = PORTS[self.port].wheel_platform
        return [
            f"--python-version={self.version}",
            f"--platform={platform}",
            f"--platform={platform.replace('_2_28', '2014')}",
        ]

    def _install(self, folder: Path, requirements: str) -> None:
        # The list is stored last, so an interrupted run is never taken for a finished one.
        stamp = folder / "requirements.txt"
        if stamp.exists() and stamp.read_text() == requirements:
            return
        shutil.rmtree(folder, ignore_errors=True)
        pins = re.findall(r"^\S+==\S+", requirements, re.MULTILINE)
        run(
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-compile",
            *self.pip_options(),
            "-t",
            folder,
            *pins,
        )
        stamp.write_text(requirements)


def oldest_and_newest(port: str) -> list[Python]:
    return [Python(port, PORTS[port].oldest), Python(port, PORTS[port].newest)]


def compiled_for(port: str) -> list[Python]:
    return [Python(port, version) for version in (PORTS[port].oldest, PORTS[port].stable_abi) if version]


if __name__ == "__main__":
    try:
        print(*(python.prefix() for python in compiled_for(sys.argv[1])), sep=";")
    except ReleaseError as error:
        sys.exit(f"A Python could not be installed: {error}")
