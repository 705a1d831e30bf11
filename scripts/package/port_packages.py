"""Makes the packages of the ports from their finished builds, and with --native the other packages too.

As with make_packages.py, nothing appears in the output folder until all of them have passed their checks.
"""

import argparse
import dataclasses
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from package import make_packages, notices
from package.pythons import PORTS
from package.release_tools import ReleaseError
from package.windows_binaries import WindowsBinary

PACKAGE_LIMIT_MB = 40


@dataclasses.dataclass(frozen=True)
class PortBuild:
    """A folder in which scripts/port.sh has built."""

    folder: Path

    def setting(self, name: str) -> str:
        cache = self.folder / "CMakeCache.txt"
        if not (found := re.search(rf"^{name}:\w+=(.*)", cache.read_text() if cache.exists() else "", re.MULTILINE)):
            raise ReleaseError(f"{self.folder} was not built by scripts/port.sh")
        return found[1]

    @property
    def environments(self) -> Path:
        """Holds tools/ and libraries/."""
        return Path(self.setting("KEEL_PORT_FOLDER"))

    @property
    def name(self) -> str:
        return self.environments.name

    @property
    def version(self) -> str:
        return self.setting("CMAKE_PROJECT_VERSION")

    def make_wheel(self, licences: Path, work: Path, output: Path) -> None:
        if self.setting("KEELRT_PYTHON") == "ON":
            make_packages.make_wheel(self.folder, licences, work, output, PORTS[self.name].wheel_platform)


def package_arm64(build: PortBuild, work: Path, output: Path) -> None:
    tree = work / "tree"
    make_packages.install(build.folder, tree, "Unspecified")
    licences = tree / notices.PLACE
    licences.write_text(notices.notices(each.name for each in (tree / make_packages.BUNDLED).iterdir()))
    build.make_wheel(licences, work, output)
    make_packages.make_tarball(tree, f"keelrt-{build.version}-linux-aarch64", output)


def package_windows(build: PortBuild, work: Path, output: Path) -> Path:
    """Returns the tree that the zip holds."""
    tree = work / f"keelrt-{build.version}-windows-x64"
    make_packages.install(build.folder, tree, "Unspecified")
    paths = [*tree.rglob("*.exe"), *tree.rglob("*.dll")]
    binaries = [WindowsBinary(path, build.environments / "tools") for path in paths]
    for binary in binaries:
        binary.check()
    bundled = [binary.path.name for binary in binaries if not binary.is_ours]
    (tree / notices.PLACE).write_text(notices.windows_notices(build.environments, bundled))
    build.make_wheel(tree / notices.PLACE, work, output)
    # The wheel's other binaries are those of the zip.
    for module in work.glob("wheel/keelrt/*.pyd"):
        WindowsBinary(module, build.environments / "tools").check()
    shutil.make_archive(str(output / tree.name), "zip", work, tree.name)
    return tree


def package_ports(builds: list[PortBuild], work: Path, output: Path) -> Path | None:
    """Returns the tree for Windows, if that is one of them."""
    windows_tree = None
    for build in builds:
        if build.name == "windows-x64":
            windows_tree = package_windows(build, work / build.name, output)
        else:
            package_arm64(build, work / build.name, output)
    for made in output.iterdir():
        make_packages.check_size(made, PACKAGE_LIMIT_MB)
    return windows_tree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("builds", type=Path, nargs="+")
    parser.add_argument("--native", type=Path, metavar="BUILD")
    make_packages.add_limits(parser)
    options = parser.parse_args()
    output = options.output.absolute()
    try:
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory(dir=output, prefix=".") as pending:
            builds = [PortBuild(each.absolute()) for each in options.builds]
            windows_tree = package_ports(builds, Path(work), Path(pending))
            if options.native:
                limits = options.library_limit, options.wheel_limit
                make_packages.make_packages(options.native.absolute(), output, *limits, windows_tree)
            for package in sorted(Path(pending).iterdir()):
                print(f"{package.stat().st_size / 1e6:6.2f} MB  {output / package.name}")
                os.replace(package, output / package.name)
    except (ReleaseError, OSError) as error:
        sys.exit(f"The release failed: {error}")


if __name__ == "__main__":
    main()
