"""Rewrites a build's compile_commands.json for clang-tidy: python scripts/tidy_commands.py BUILD FOLDER.

Each file is read alone and without GCC's precompiled headers, so a missing include shows.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

ONLY_FOR_GCC = re.compile(r"-Wa,.*|-fno-keep-inline-dllexport")
INCLUDED_FILE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def for_clang(entry: dict[str, str]) -> Iterator[dict[str, object]]:
    """The entry of each source file that CMake's entry compiles."""
    arguments: list[str] = []
    for argument in shlex.split(entry["command"]):
        if argument.endswith("cmake_pch.hxx") and arguments[-1] == "-include":
            arguments.pop()
        elif argument != entry["file"] and not ONLY_FOR_GCC.fullmatch(argument):
            arguments.append(argument)

    compiled = Path(entry["file"])
    is_unity = compiled.parent.name == "Unity"
    for source in INCLUDED_FILE.findall(compiled.read_text(encoding="utf-8")) if is_unity else [entry["file"]]:
        yield {"directory": entry["directory"], "file": source, "arguments": [*arguments, source]}


def main(build: Path, folder: Path) -> None:
    entries = json.loads((build / "compile_commands.json").read_bytes())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps([each for entry in entries for each in for_clang(entry)]))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
