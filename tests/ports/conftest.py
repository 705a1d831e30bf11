"""The ports under test: the builds in $KEELRT_PORT_BUILDS, packaged and unpacked. scripts/test-ports.sh sets that."""

import dataclasses
import os
import shutil
from pathlib import Path

import pytest
from platforms import Platform, under_qemu, under_wine

from package.port_packages import PortBuild, package_ports

BUILDS = [PortBuild(Path(each).absolute()) for each in os.environ.get("KEELRT_PORT_BUILDS", "").split(":") if each]


def build_of(name):
    if not (builds := [build for build in BUILDS if build.name == name]):
        pytest.skip("scripts/test-ports.sh runs these")
    return builds[0]


def with_packages(platform, tmp_path_factory):
    """The command comes from the unpacked archive, beside which lies dist/."""
    folder = tmp_path_factory.mktemp("Größe 模型")
    (folder / "dist").mkdir()
    package_ports([platform.build], folder / "work", folder / "dist")
    (archive,) = (each for each in (folder / "dist").iterdir() if each.suffix != ".whl")
    shutil.unpack_archive(archive, folder, **({} if archive.suffix == ".zip" else {"filter": "data"}))
    return dataclasses.replace(platform, keelrt_program=next(folder.glob("keelrt-*/bin/keelrt*")))


@pytest.fixture(scope="session")
def qemu():
    return under_qemu(build_of("linux-arm64"))


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    with under_wine(build_of("windows-x64"), tmp_path_factory.mktemp("wine")) as platform:
        yield platform


@pytest.fixture(scope="session", params=["qemu", "wine"])
def emulator(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def arm64(qemu, tmp_path_factory):
    return with_packages(qemu, tmp_path_factory)


@pytest.fixture(scope="session")
def windows(wine, tmp_path_factory):
    return with_packages(wine, tmp_path_factory)


@pytest.fixture(scope="session")
def native(build_dir):
    return Platform("linux-x64", build_dir / "bin/keelrt")


@pytest.fixture(scope="session", params=[pytest.param("arm64", marks=pytest.mark.long), "windows"])
def port(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def folder(tmp_path):
    """Its name is in no legacy code page."""
    (made := tmp_path / "modèles 模型 😀").mkdir()
    return made
