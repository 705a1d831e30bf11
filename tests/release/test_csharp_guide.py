"""The guide for C#, which needs the NuGet package."""

import shlex
import shutil

import stand_ins
from guide_pages import ROOT, commands

from package.release_tools import dotnet


def test_the_guide(dist, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/csharp", tmp_path / "examples/csharp")
    (tmp_path / "dist").symlink_to(dist)
    stand_ins.encoder(tmp_path)
    monkeypatch.chdir(tmp_path)
    for command in commands("csharp", "Run").replace("$PWD", str(tmp_path)).splitlines():
        said = dotnet(*shlex.split(command)[1:], env={"NUGET_PACKAGES": str(tmp_path / "packages")})
    mean = 8 * (101 + 7592 + 2088 + 102) / 4
    assert [float(number) for number in said.splitlines()[-1].split()] == [mean, mean + 1, mean + 2, mean + 3]
