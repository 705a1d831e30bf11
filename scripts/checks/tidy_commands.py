"""Rewrites a build's compile_commands.json for clang-tidy, and prints the files to check.

    python scripts/checks/tidy_commands.py [--unity] BUILD FOLDER SOURCE...

Each source is read alone and without GCC's precompiled headers, so a missing include shows. With --unity, those that
the build compiles as one file are read as one too, which takes a fraction of the time.
"""

import argparse
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

ONLY_FOR_GCC = re.compile(r"-Wa,.*|-fno-keep-inline-dllexport")
INCLUDED_FILE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def sources_of(compiled: str) -> list[str]:
    path = Path(compiled)
    return INCLUDED_FILE.findall(path.read_text(encoding="utf-8")) if path.parent.name == "Unity" else [compiled]


def for_clang(entry: dict[str, str]) -> Iterator[dict[str, object]]:
    """The entries of the file that CMake's entry compiles, and of each source in it."""
    arguments: list[str] = []
    for argument in shlex.split(entry["command"]):
        if argument.endswith("cmake_pch.hxx") and arguments[-1] == "-include":
            arguments.pop()
        elif argument != entry["file"] and not ONLY_FOR_GCC.fullmatch(argument):
            arguments.append(argument)

    for source in dict.fromkeys([entry["file"], *sources_of(entry["file"])]):
        yield {"directory": entry["directory"], "file": source, "arguments": [*arguments, source]}


def holders(sources: list[str], compiled: list[str]) -> list[str]:
    """The files that hold the sources, those with the most first. A source that the build lacks holds itself."""
    holder = {source: file for file in compiled for source in sources_of(file)}
    files = [holder.get(source, source) for source in sources]
    return sorted(dict.fromkeys(files), key=files.count, reverse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unity", action="store_true")
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    given = parser.parse_args()
    entries = json.loads((given.build / "compile_commands.json").read_bytes())
    given.folder.mkdir(parents=True, exist_ok=True)
    rewritten = [each for entry in entries for each in for_clang(entry)]
    (given.folder / "compile_commands.json").write_text(json.dumps(rewritten))
    sources = [str(source.absolute()) for source in given.sources]
    print(*holders(sources, [entry["file"] for entry in entries] if given.unity else []), sep="\n")


if __name__ == "__main__":
    main()
