"""Compares the modes of KEELRT_FATBIN_COMPRESSION: package size, compile time, module load time and least driver.

    compression_modes.py pack BUILD WHEEL FOLDER   packs a build's GPU code again in each mode
    compression_modes.py report FOLDER             prints the table; load times need a GPU, and nothing of the toolchain

The mode only affects nvcc's last step, fatbinary, so nothing is compiled again.
"""

import argparse
import ctypes
import json
import os
import re
import statistics
import sys
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

from package.release_tools import ReleaseError, run, tools

MODES = ("none", "speed", "balance", "size")


def least_driver(toolkit: tuple[int, int], mode: str) -> int:
    """As src/backends/cuda/device/driver_versions.cpp decides it."""
    if toolkit[0] >= 13:
        return 580
    return 550 if mode in ("balance", "size") else 545


class Build:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (folder / "CMakeCache.txt").read_text(), re.MULTILINE))
        if "KEELRT_FATBIN_COMPRESSION" not in cache:
            raise ReleaseError(f"{folder} was built without CUDA")
        self.mode = cache["KEELRT_FATBIN_COMPRESSION"].lower()
        self.nvcc = Path(cache["KEELRT_NVCC"])
        major, minor = re.findall(r"release (\d+)\.(\d+)", run(self.nvcc, "--version"))[0]
        self.toolkit = int(major), int(minor)

    def fatbins(self) -> list[Path]:
        return [Path(name) for name in re.findall(r'"(.*\.fatbin)"', (self.folder / "fatbins/images.cpp").read_text())]

    def compile_seconds(self, fatbin: Path) -> float:
        """What Ninja noted when it last made the file."""
        rows = (line.split("\t") for line in (self.folder / ".ninja_log").read_text().splitlines()[1:])
        return [(int(row[1]) - int(row[0])) / 1000 for row in rows if row[3].endswith(f"/{fatbin.name}")][-1]


def images_of(fatbin: Path, folder: Path) -> list[str]:
    """Unpacks the cubins and the PTX, and gives fatbinary's arguments for them."""
    for option in ("--extract-elf", "--extract-ptx"):
        run(tools() / "bin/cuobjdump", option, "all", fatbin, cwd=folder)
    arguments = []
    for image in sorted(folder.iterdir()):
        kind = "ptx" if image.suffix == ".ptx" else "elf"
        arguments.append(f"--image3=kind={kind},sm={image.stem.rsplit('sm_', 1)[1]},file={image.name}")
    return arguments


def pack(build: Build, wheel: Path, folder: Path) -> None:
    seconds = dict.fromkeys(MODES, 0.0)
    for fatbin in build.fatbins():
        with tempfile.TemporaryDirectory() as scratch:
            images = images_of(fatbin, Path(scratch))
            for mode in MODES:
                (folder / mode).mkdir(parents=True, exist_ok=True)
                options = [f"--compress-mode={mode}", *([] if mode == "none" else ["--compress-all"])]
                output = f"--create={folder / mode / fatbin.name}"
                start = time.perf_counter()
                run(build.nvcc.with_name("fatbinary"), output, "--64", *options, *images, cwd=Path(scratch))
                seconds[mode] += time.perf_counter() - start

    built = [fatbin.read_bytes() for fatbin in build.fatbins()]
    library = zipfile.ZipFile(wheel).read("keelrt/lib/libkeelrt.so")
    if not built or not all(fatbin in library for fatbin in built):
        raise ReleaseError(f"{wheel} does not hold the GPU code of {build.folder}")
    rows = {}
    for mode in MODES:
        packed = [(folder / mode / fatbin.name).read_bytes() for fatbin in build.fatbins()]
        if mode == build.mode and abs(sum(map(len, packed)) / sum(map(len, built)) - 1) > 0.01:
            raise ReleaseError(
                "packing again in the build's own mode gives another size, so the figures would be wrong"
            )
        # The packages with these fatbins in place of the build's.
        rows[mode] = {
            "library": len(library) + sum(map(len, packed)) - sum(map(len, built)),
            "wheel": wheel.stat().st_size + len(zlib.compress(b"".join(packed))) - len(zlib.compress(b"".join(built))),
            "compile": sum(map(build.compile_seconds, build.fatbins())) + seconds[mode] - seconds[build.mode],
            "driver": least_driver(build.toolkit, mode),
        }
    (folder / "modes.json").write_text(json.dumps(rows, indent=1))


class Gpu:
    NO_CODE_FOR_THIS_GPU = 209

    def __init__(self) -> None:
        # Otherwise the driver would put off part of the work until each kernel's first launch.
        os.environ["CUDA_MODULE_LOADING"] = "EAGER"
        self.driver = ctypes.CDLL("libcuda.so.1")
        context, name = ctypes.c_void_p(), ctypes.create_string_buffer(256)
        self.check(self.driver.cuInit(0))
        self.check(self.driver.cuDeviceGetName(name, len(name), 0))
        self.check(self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
        self.check(self.driver.cuCtxSetCurrent(context))
        self.name = name.value.decode()

    @staticmethod
    def check(result: int) -> None:
        if result != 0:
            raise OSError(f"the driver gave error {result}")

    def load_seconds(self, fatbin: Path) -> float:
        """The median of several loads, or 0 if the file is for other GPUs."""
        image, module, times = fatbin.read_bytes(), ctypes.c_void_p(), []
        for _ in range(5):
            start = time.perf_counter()
            result = self.driver.cuModuleLoadData(ctypes.byref(module), image)
            times.append(time.perf_counter() - start)
            if result == self.NO_CODE_FOR_THIS_GPU:
                return 0
            self.check(result)
            self.check(self.driver.cuModuleUnload(module))
        return statistics.median(times)


def report(folder: Path) -> None:
    rows = json.loads((folder / "modes.json").read_text())
    try:
        gpu = Gpu()
    except OSError as error:
        gpu = None
        print(f"No load times: {error}", file=sys.stderr)
    print(
        f"| Mode | Library, MB | Wheel, MB | Compile, s | Load on {gpu.name if gpu else 'a GPU'}, ms | Least driver |"
    )
    print("|---|---|---|---|---|---|")
    for mode, row in rows.items():
        # Only sm_75 uses the tier mma75; any other card would compile its PTX.
        files = [file for file in (folder / mode).iterdir() if ".mma75." not in file.name]
        load = f"{1000 * sum(map(gpu.load_seconds, files)):.0f}" if gpu else "-"
        sizes = f"{row['library'] / 1e6:.1f} | {row['wheel'] / 1e6:.1f}"
        print(f"| `{mode}` | {sizes} | {row['compile']:.0f} | {load} | {row['driver']} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    for command, names in {"pack": ["build", "wheel", "folder"], "report": ["folder"]}.items():
        subparser = commands.add_parser(command)
        for name in names:
            subparser.add_argument(name, type=lambda text: Path(text).absolute())
    options = parser.parse_args()
    try:
        if options.command == "pack":
            pack(Build(options.build), options.wheel, options.folder)
        else:
            report(options.folder)
    except (ReleaseError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
