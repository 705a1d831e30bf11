"""Checks that a program or library for Windows runs on a machine with nothing installed."""

import dataclasses
import re
from pathlib import Path

from package.make_packages import check_exports
from package.release_tools import ReleaseError, run

# Parts of every Windows 10. The api-ms-win-crt ones are its Universal C Runtime.
SYSTEM_LIBRARIES = re.compile(r"(kernel32|advapi32|api-ms-win-crt-[a-z]+-l1-1-0)\.dll")
# Microsoft's redistributable, which no package may hold.
VISUAL_CPP_RUNTIME = re.compile(r"(vcruntime|msvcp)\d\w*\.dll")
# What each Python module takes from its interpreter.
PYTHON_LIBRARIES = {"_native.pyd": "python3.dll", "_native.cp311-win_amd64.pyd": "python311.dll"}
ALIGNED_AVX_MOVE = re.compile(r"\tvmov(?:ap[sd]|dqa\d*) +(?=.*%[yz]mm).*\(.*")


@dataclasses.dataclass(frozen=True)
class WindowsBinary:
    path: Path
    tools: Path  # the environment of ports/windows-x64/tools.yml

    def dump(self, *options: str) -> str:
        return run(self.tools / "bin/x86_64-w64-mingw32-objdump", *options, self.path)

    def imports(self) -> list[str]:
        """Those that it cannot start without, which leaves out the delayed ones."""
        return [name.lower() for name in re.findall(r"DLL Name: (\S+)", self.dump("-p"))]

    def exports(self) -> list[str]:
        """In the order of their ordinals."""
        table = self.dump("-p").partition("[Ordinal/Name Pointer] Table")[2].partition("\n\n")[0]
        return [name for _, name in sorted((int(n), name) for n, name in re.findall(r"\[ *(\d+)\].* (\w+)", table))]

    @property
    def is_ours(self) -> bool:
        return self.path.name in ("keelrt.exe", "libkeelrt.dll", "onnxruntime.dll", *PYTHON_LIBRARIES)

    def check(self) -> None:
        name = self.path.name
        if VISUAL_CPP_RUNTIME.fullmatch(name.lower()):
            raise ReleaseError(f"{name} is Microsoft's, and KeelRT has no licence to pass it on")
        needed = {each for each in self.imports() if not SYSTEM_LIBRARIES.fullmatch(each)}
        needed -= {"libkeelrt.dll", PYTHON_LIBRARIES.get(name)}
        # The image libraries are loaded only for their formats, so they may need more.
        if not self.is_ours:
            beside = {each.name.lower() for each in self.path.parent.glob("*.dll")}
            needed = {each for each in needed - beside if not VISUAL_CPP_RUNTIME.fullmatch(each)}
        if foreign := sorted(needed):
            raise ReleaseError(f"{name} needs {', '.join(foreign)}, but may need only parts of Windows")
        # The command holds libjpeg-turbo's assembly, which aligns its own stack.
        if self.path.suffix != ".exe" and self.is_ours:
            if found := ALIGNED_AVX_MOVE.search(self.dump("-d", "--no-show-raw-insn", "--no-addresses")):
                raise ReleaseError(f"{name} holds `{found[0].strip()}`, but GCC does not align Windows' stack for AVX")
            # nanobind exports its exceptions, which on Windows cannot clash with those of another module.
            check_exports(self.path, {name for name in self.exports() if "nanobind" not in name})
