"""Checks `keelrt inspect` against cuobjdump: `against_cuobjdump.py KEELRT FILE...`.

The two must give the same number of cubins and PTX files for each architecture and, with --sizes, the same unpacked
bytes of cubins; for that cuobjdump writes them all to a temporary folder.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

# By kind and number: cuobjdump leaves out the "f" of a family, and before CUDA 13 the "a" of that toolkit's cubins.
Tally = Counter[tuple[str, int]]


def output_of(*command: str | Path, cwd: str | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def target_of(name: str) -> tuple[str, int]:
    number, kind = re.findall(r"sm_(\d+)[af]?\.(cubin|ptx)$", name)[0]
    return kind, int(number)


def cuobjdump_counts(file: Path) -> Tally:
    lines = output_of("cuobjdump", "--list-elf", "--list-ptx", file).splitlines()
    return Counter(target_of(line) for line in lines if re.match(r"(ELF|PTX) file", line))


def cuobjdump_cubin_bytes(file: Path) -> Tally:
    sizes: Tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        output_of("cuobjdump", "--extract-elf", "all", file.resolve(), cwd=folder)
        for cubin in Path(folder).iterdir():
            sizes[target_of(cubin.name)] += cubin.stat().st_size
    return sizes


def inspected(keelrt: Path, file: Path) -> tuple[Tally, Tally]:
    """The counts, and the bytes of cubins, of what lies where cuobjdump looks."""
    counts: Tally = Counter()
    sizes: Tally = Counter()
    for target in json.loads(output_of(keelrt, "inspect", file, "--json"))["targets"]:
        key = target["kind"], int(re.findall(r"\d+", target["target"])[0])
        if target["kind"] != "other":
            counts[key] += target["images"] - target["embedded_images"]
        if target["kind"] == "cubin":
            sizes[key] += target["unpacked_bytes"] - target["embedded_unpacked_bytes"]
    return +counts, +sizes


def agrees(keelrt: Path, file: Path, with_sizes: bool) -> bool:
    start = time.perf_counter()
    counts, sizes = inspected(keelrt, file)
    seconds = time.perf_counter() - start
    pairs = [(counts, cuobjdump_counts(file)), *([(sizes, cuobjdump_cubin_bytes(file))] if with_sizes else [])]
    differences = [f"  inspect {dict(ours)}\n  cuobjdump {dict(theirs)}" for ours, theirs in pairs if ours != theirs]
    checked = f"{counts.total()} images" + (f", {sizes.total():,} bytes of cubins" if with_sizes else "")
    print(
        f"{file.name}: {'DIFFERS' if differences else 'agrees'} ({checked}; inspect took {seconds:.2f} s)", flush=True
    )
    for difference in differences:
        print(difference)
    return not differences


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keelrt", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--sizes", action="store_true")
    given = parser.parse_args()
    verdicts = [agrees(given.keelrt, file, given.sizes) for file in given.files]
    sys.exit(0 if all(verdicts) else 1)
