"""The tarball and the NuGet package, used by projects outside the checkout, and the checks of the release itself."""

import os
import shutil
import zipfile

import onnx
import pytest

from package.make_packages import binaries, check_binary
from package.notices import notices
from package.release_tools import ROOT, ReleaseError, dotnet, run, run_packager, tools

HALVE = """<ir_version: 9, opset_import: ["" : 17]>
halve (uint8[n, 2] x) => (float[n, 2] y) <float two = {2}> { wide = Cast<to = 1>(x) y = Div(wide, two) }"""

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user CXX)
find_package(keelrt ${WANTED} CONFIG REQUIRED)
add_executable(user user.cpp)
target_compile_features(user PRIVATE cxx_std_20)
target_link_libraries(user PRIVATE keelrt::keelrt)
"""

CPP_PROGRAM = """
#include <cstdio>
#include <keelrt/keelrt.hpp>
int main(int, char** arguments) {
  const std::vector<uint8_t> x{3, 8};
  const auto outputs = keelrt::Engine(arguments[1]).run({{"x", x, {1, 2}}});
  for (const float y : outputs[0].values<float>()) std::printf("%g ", y);
}
"""

C_PROGRAM = """
#include <keelrt/keelrt.h>
#include <stdio.h>
int main(int count, char** arguments) {
  uint8_t x[2] = {3, 8};
  float y[2];
  KeelrtTensor input = {.dtype = KEELRT_UINT8, .rank = 2, .shape = {1, 2}, .data = x, .bytes = sizeof x};
  KeelrtTensor output = {.data = y, .bytes = sizeof y};
  KeelrtEngine* engine;
  if (keelrt_engine_from_file(arguments[count - 1], NULL, &engine)) return 1;
  if (keelrt_run(engine, &input, 1, &output, 1)) return 1;
  printf("%g %g ", y[0], y[1]);
}
"""


@pytest.fixture(scope="module")
def prefix(dist, version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    run("tar", "xzf", dist / f"keelrt-{version}-linux-x86_64.tar.gz", "--strip-components=1", "-C", folder)
    return folder


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(HALVE), tmp_path / "halve.onnx")
    return tmp_path / "halve.onnx"


def test_a_cmake_project(prefix, version, model, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    (tmp_path / "user.cpp").write_text(CPP_PROGRAM)
    run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED={version}", cwd=tmp_path)
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/user", model) == "1.5 4 "


def test_pkg_config(prefix, model, tmp_path):
    search = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    flags = run(tools() / "bin/pkg-config", "--cflags", "--libs", "keelrt", env=search).split()
    every_header = "".join(f"#include <keelrt/{header.name}>\n" for header in prefix.glob("include/keelrt/*.h"))
    (tmp_path / "user.c").write_text(every_header + C_PROGRAM)
    run(os.environ.get("CC", "cc"), "-std=c99", "-pedantic-errors", "user.c", *flags, "-o", "user", cwd=tmp_path)
    assert run(tmp_path / "user", model, env={"LD_LIBRARY_PATH": f"{prefix}/lib"}) == "1.5 4 "


def test_binaries_stand_alone_and_export_only_the_api(prefix, wheel, version, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    found = [*binaries(prefix), *binaries(tmp_path)]
    assert {binary.name for binary in found} >= {"keelrt", "libkeelrt.so", "libonnxruntime.so.1", "_native.abi3.so"}
    for binary in found:
        check_binary(binary)
        assert all(
            each.startswith("$ORIGIN") for each in run("patchelf", "--print-rpath", binary).replace(":", " ").split()
        )
    assert run(prefix / "bin/keelrt", "--version").startswith(f"keelrt {version}")
    for name in ("libonnxruntime.so", "onnxruntime.dll"):
        assert (prefix / "lib/keelrt-onnxruntime" / name).resolve().name == "libonnxruntime.so.1"


def test_every_package_holds_the_licences_of_what_is_in_it(prefix, wheel, dist, version):
    text = (prefix / "share/doc/keelrt/THIRD-PARTY-NOTICES.txt").read_text()
    shared = ["libgrpc", "libprotobuf", "libabseil", "openssl", "c-ares", "libjpeg-turbo", "libtiff", "libstdcxx"]
    for name in ["cutlass", "libhwy", "nanobind", "libboost-headers", *shared]:
        assert f"\n{name} " in text
    assert "GNU GENERAL PUBLIC LICENSE" in text and "GCC RUNTIME LIBRARY EXCEPTION" in text
    for package, folder in [(wheel, f"keelrt-{version}.dist-info/licenses/"), (dist / f"KeelRT.{version}.nupkg", "")]:
        assert zipfile.ZipFile(package).read(folder + "THIRD-PARTY-NOTICES.txt").decode() == text


def test_a_library_of_unknown_origin_fails_the_release():
    with pytest.raises(ReleaseError, match=r"gives the licence of libstray\.so"):
        notices(["libssl.so.3", "libstray.so"])


def test_the_csharp_example(dist, model, tmp_path):
    project = shutil.copytree(ROOT / "bindings/csharp/Example", tmp_path / "Example")
    settings = {"NUGET_PACKAGES": str(tmp_path / "packages"), "RestoreSources": str(dist)}
    dotnet("build", project, "--configuration", "Release", env=settings)
    said = dotnet(project / "bin/Release/net8.0/Example.dll", model)
    assert "1000000 calls" in said
    assert ", 0 bytes allocated" in said


def test_a_stray_export_fails_the_release(tmp_path):
    (tmp_path / "stray.c").write_text("int PyInit__native, stray;")
    run(os.environ.get("CC", "cc"), "-shared", "stray.c", "-o", "_native.abi3.so", cwd=tmp_path)
    with pytest.raises(ReleaseError, match=r"Extra: \[.*'stray'"):
        check_binary(tmp_path / "_native.abi3.so")


@pytest.mark.skipif("KEELRT_DIST" in os.environ, reason="needs a build")
@pytest.mark.parametrize("limit", ["--library-limit", "--wheel-limit"])
def test_a_size_limit_fails_the_release_and_leaves_the_last_one(build_dir, wheel, tmp_path, limit):
    (tmp_path / wheel.name).write_text("the last release")
    with pytest.raises(ReleaseError, match=r"past its limit of 0\.5 MB"):
        run_packager("make_packages", build_dir, tmp_path, limit, 0.5)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last release"]
