"""Makes the wheel, the tarball and the NuGet package from a finished build. scripts/release.sh builds, then runs this.

The packages appear in the output folder only once all of them are whole and have passed their checks.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from package import notices
from package.pythons import PORTS
from package.release_tools import ROOT, ReleaseError, dotnet, run

PLATFORM = PORTS["linux-x64"].wheel_platform
GLIBC = re.compile(r"(libc|libdl|libm|libpthread|librt|ld-linux-x86-64|ld-linux-aarch64)\.so\.\d")
GLIBC_VERSION = (2, 28)
BUNDLED = "lib/keelrt-bundled"  # as in cmake/Install.cmake
PROVIDERS = ("CPU", "CUDA", "Tensorrt")


def binaries(tree: Path) -> Iterator[Path]:
    for path in sorted(tree.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                is_binary = file.read(4) == b"\x7fELF"
            if is_binary:
                yield path


def exported(library: Path) -> set[str]:
    rows = (line.split() for line in run("x86_64-conda-linux-gnu-nm", "-D", "--defined-only", library).splitlines())
    return {name for _, kind, name in rows if kind != "A"}  # Those of kind A are version nodes.


def api_of(library: Path) -> set[str]:
    """The symbols that a shared library of ours is to export."""
    if library.name.startswith("_native"):
        return {"PyInit__native"}
    if "onnxruntime" in library.name:
        own = {"OrtGetApiBase", "keelrt_ort_load_operators", "keelrt_ort_release_operators"}
        return own | {f"OrtSessionOptionsAppendExecutionProvider_{name}" for name in PROVIDERS}
    headers = "".join(header.read_text() for header in (ROOT / "include/keelrt").glob("*.h"))
    return set(re.findall(r"^KEELRT_API [^(;]*?(\w+)\(", headers, re.MULTILINE))


def check_exports(library: Path, found: set[str]) -> None:
    if found != (api := api_of(library)):
        raise ReleaseError(
            f"{library.name} does not export just its API. Extra: {sorted(found - api)}. Missing: {sorted(api - found)}"
        )


def check_binary(binary: Path) -> None:
    needed = run("patchelf", "--print-needed", binary).split()
    # The programs may use the bundled libraries. Our libraries may not, since other programs load them.
    is_bundled = binary.parent.match(BUNDLED)
    bundle = binary.parent if is_bundled else binary.parent.parent / BUNDLED
    allowed = {"libkeelrt.so", *(each.name for each in bundle.glob("*") if is_bundled or binary.parent.name == "bin")}
    if foreign := [name for name in needed if name not in allowed and not GLIBC.fullmatch(name)]:
        raise ReleaseError(f"{binary.name} needs {', '.join(foreign)}, but may need only glibc")
    versions = re.findall(r"Name: GLIBC_(\d+)\.(\d+)\S* +Flags", run("x86_64-conda-linux-gnu-readelf", "-V", binary))
    if (newest := max(((int(major), int(minor)) for major, minor in versions), default=(0, 0))) > GLIBC_VERSION:
        raise ReleaseError(f"{binary.name} needs glibc {newest[0]}.{newest[1]}, which is newer than {PLATFORM} has")
    if ".so" in binary.suffixes and not is_bundled:
        check_exports(binary, exported(binary))


def check_size(path: Path, limit: float) -> None:
    if (size := path.stat().st_size / 1e6) > limit:
        raise ReleaseError(f"{path.name} is {size:.2f} MB, which is past its limit of {limit:g} MB")


def install(build: Path, tree: Path, component: str) -> None:
    run("cmake", "--install", build, "--prefix", tree, "--component", component, "--strip", env={"DESTDIR": ""})
    for binary in binaries(tree):
        # The compiler adds its own folder. RUNPATH, unlike RPATH, also lets LD_LIBRARY_PATH choose a library.
        folders = run("patchelf", "--print-rpath", binary).strip().split(":")
        relative = ":".join(folder for folder in folders if folder.startswith("$ORIGIN"))
        if not binary.parent.match(BUNDLED) or relative != ":".join(folders):
            run("patchelf", "--remove-rpath", binary)
            if relative:
                run("patchelf", "--set-rpath", relative, binary)
        check_binary(binary)


def oldest_python(tree: Path) -> str:
    """The tag of the oldest Python for which this installed package has a module."""
    modules = {path.name for path in tree.glob("keelrt/_native.*")}
    if not modules & {"_native.abi3.so", "_native.pyd"}:
        raise ReleaseError("the build has no Python module for the stable ABI. Configure it with -DKEELRT_PYTHON=ON.")
    return "cp311" if any("311-" in name for name in modules) else "cp312"


def check_manylinux(tree: Path, work: Path) -> None:
    """auditwheel holds every file to the system's C++ library, though the programs bring their own. So they stand aside
    while it checks the rest, and check_binary() answers for them."""
    aside = {name: (tree / "keelrt" / name).rename(work / Path(name).name) for name in ("bin", BUNDLED)}
    run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", work)
    repair = ("repair", "--plat", PLATFORM, "--only-plat", "--wheel-dir", work / "audited", *work.glob("*.whl"))
    run(sys.executable, "-m", "auditwheel", *repair, "--zip-compression-level", 0)
    for name, folder in aside.items():
        folder.rename(tree / "keelrt" / name)


def make_wheel(build: Path, licences: Path, work: Path, output: Path, platform: str = PLATFORM) -> Path:
    """The same files and metadata as `pip wheel` gives, without configuring the build again. Its files stay in the
    folder `wheel` of `work`."""
    tree = work / "wheel"
    install(build, tree, "wheel")
    tag = f"{oldest_python(tree)}-abi3-{platform}"
    metadata = "import sys, scikit_build_core.build as backend; backend.prepare_metadata_for_build_wheel(sys.argv[1])"
    run(sys.executable, "-c", metadata, tree, cwd=ROOT)
    (info,) = tree.glob("*.dist-info")
    (info / "WHEEL").write_text(re.sub(r"(Tag: .*\n)+", f"Tag: {tag}\n", (info / "WHEEL").read_text()))
    shutil.copy(licences, info / "licenses")
    if platform == PLATFORM:  # auditwheel takes only this machine's platforms.
        check_manylinux(tree, work)
    run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", output)
    return output / f"{info.stem}-{tag}.whl"


def make_tarball(tree: Path, name: str, output: Path) -> None:
    tree = tree.rename(tree.with_name(name))
    run("tar", "czf", output / f"{name}.tar.gz", "--sort=name", "--owner=0", "--group=0", "-C", tree.parent, name)


def make_nuget_package(linux: Path, windows: Path | None, version: str, work: Path, output: Path) -> None:
    """`linux` and `windows` are installed trees."""
    # Through the environment, since MSBuild would split a property on the command line at a comma in a path.
    settings = {"LinuxTree": str(linux), "WindowsTree": str(windows or ""), "Version": version}
    settings["PackageOutputPath"] = str(output)
    dotnet("pack", ROOT / "bindings/csharp/KeelRT", env={**settings, "ArtifactsPath": str(work / "dotnet")})


def make_packages(
    build: Path, output: Path, library_limit: float, wheel_limit: float, windows_tree: Path | None = None
) -> None:
    if not (build / "cmake_install.cmake").exists():
        raise ReleaseError(f"{build} is not a CMake build folder")
    output.mkdir(parents=True, exist_ok=True)
    # Finished files are moved within one file system, so none is ever seen in part.
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory(dir=output, prefix=".") as hidden:
        work, pending = Path(scratch), Path(hidden)
        tree = work / "tree"
        install(build, tree, "Unspecified")
        library = tree / "lib/libkeelrt.so"
        check_size(library, library_limit)
        licences = tree / notices.PLACE
        licences.write_text(notices.notices(each.name for each in (tree / BUNDLED).iterdir()))
        wheel = make_wheel(build, licences, work, pending)
        check_size(wheel, wheel_limit)
        version = wheel.name.split("-")[1]
        make_nuget_package(tree, windows_tree, version, work, pending)
        check_size(next(pending.glob("*.nupkg")), wheel_limit)
        print(run(tree / "bin/keelrt", "--version").strip())
        print(f"{library.stat().st_size / 1e6:6.2f} MB  {library.name}")
        make_tarball(tree, f"keelrt-{version}-linux-x86_64", pending)
        for package in sorted(pending.iterdir()):
            print(f"{package.stat().st_size / 1e6:6.2f} MB  {output / package.name}")
            os.replace(package, output / package.name)


def add_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--library-limit", type=float, default=20, metavar="MB")
    parser.add_argument("--wheel-limit", type=float, default=40, metavar="MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("output", type=Path)
    add_limits(parser)
    options = parser.parse_args()
    try:
        make_packages(options.build.absolute(), options.output.absolute(), options.library_limit, options.wheel_limit)
    except (ReleaseError, OSError) as error:
        sys.exit(f"The release failed: {error}")


if __name__ == "__main__":
    main()
