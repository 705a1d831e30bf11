"""Gathers the licences of the third-party code in the packages, from the conda packages that it came from."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from package.release_tools import ReleaseError

PLACE = "share/doc/keelrt/THIRD-PARTY-NOTICES.txt"
ENVIRONMENT = Path(sys.prefix)

# Headers and static libraries. The shared ones are found from the files that a package holds.
COMPILED_IN = (
    "cli11",
    "cuda-cccl_linux-64",
    "cuda-driver-dev",
    "cuda-nvml-dev",
    "cuda-nvtx-dev",
    "cuda-nvvm-impl",
    "cutlass",
    "dlpack",
    "libboost-headers",
    "libhwy",
    "libpng",
    "nanobind",
    "nlohmann_json",
    "rapidjson",
    "xxhash",
    "zlib",
)
FOR_LINUX = ("libstdcxx-devel_linux-64",)
FOR_WINDOWS = (
    "libjpeg-turbo",
    "libstdcxx-devel_win-64",
    "mingw-w64-ucrt-x86_64-crt-git",
    "mingw-w64-ucrt-x86_64-headers-git",
)

PREFACE = """\
KeelRT's packages hold code of the projects below, as conda-forge built it. The recipe of each, with the address of
its source, is at https://github.com/conda-forge. The source of GCC's libraries is at https://gcc.gnu.org. The RE2
that libkeelrt holds is compiled from the copy in gRPC's source distribution, and pocketfft from that in MLX.

This software is based in part on the work of the Independent JPEG Group. LERC, which libtiff uses, is
copyright Esri; its further notices are at https://github.com/Esri/lerc.
"""

Record = dict[str, Any]


def licence_files(record: Record, records: dict[str, Record]) -> list[Path]:
    if "GCC-exception" in record["license"]:
        # GCC's packages hold only the exception, so the GPL itself is taken from Python's readline.
        return [
            ENVIRONMENT / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION",
            *licence_files(records["readline"], records),
        ]
    folder = Path(record.get("extracted_package_dir") or record["link"]["source"]) / "info/licenses"
    if files := sorted(path for path in folder.rglob("*") if path.is_file()):
        return files
    raise ReleaseError(
        f"the licence of {record['name']} is not in {folder}. If conda's package cache was cleaned, remove "
        f"{ENVIRONMENT} and run this again."
    )


def opening_comment(header: str) -> str:
    return "".join((ENVIRONMENT / "share" / header).read_text().partition("*/")[:2]) + "\n"


def re2_licence(records: dict[str, Record]) -> str:
    """The source lacks its licence, which conda's package of RE2 has. Its UTF-8 code has a notice of its own."""
    licences = (path.read_text() for path in licence_files(records["re2"], records))
    return "\n".join([*licences, opening_comment("keelrt-re2/util/utf.h")])


def records_in(environment: Path) -> dict[str, Record]:
    found = (json.loads(path.read_text()) for path in (environment / "conda-meta").glob("*.json"))
    return {record["name"]: record for record in found}


def text_for(names: set[str], records: dict[str, Record]) -> str:
    if unknown := names - records.keys():
        raise ReleaseError(f"no package of {ENVIRONMENT} gives the licence of {', '.join(sorted(unknown))}")
    titles: dict[str, list[str]] = {}  # Packages may share one text.
    for record in (records[name] for name in sorted(names)):
        text = "\n".join(path.read_text(errors="replace") for path in licence_files(record, records))
        titles.setdefault(text, []).append(f"{record['name']} {record['version']} ({record['license']})")
    titles.setdefault(re2_licence(records), []).append("RE2 (BSD-3-Clause)")
    titles[opening_comment("keelrt-pocketfft/pocketfft.h")] = ["pocketfft (BSD-3-Clause)"]
    rule = "=" * 100
    return PREFACE + "".join("\n".join(["", rule, *lines, rule, "", text]) for text, lines in titles.items())


def owners_of(libraries: Iterable[str], folder: str, records: dict[str, Record]) -> set[str]:
    owners = {file.replace("\\", "/"): name for name, record in records.items() for file in record["files"]}
    return {owners.get(f"{folder}/{library}", library) for library in libraries}


def notices(libraries: Iterable[str]) -> str:
    """`libraries` are the names of the shared libraries that come from the environment."""
    records = records_in(ENVIRONMENT)
    return text_for({*COMPILED_IN, *FOR_LINUX, *owners_of(libraries, "lib", records)}, records)


def windows_notices(port: Path, libraries: Iterable[str]) -> str:
    """`port` holds the environments of ports/windows-x64, and `libraries` are the names of the DLLs from there."""
    records = records_in(port / "tools") | records_in(ENVIRONMENT) | records_in(port / "libraries")
    return text_for({*COMPILED_IN, *FOR_WINDOWS, *owners_of(libraries, "Library/bin", records)}, records)
