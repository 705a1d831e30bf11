"""Programs in C, C++ and C# that use the Windows libraries."""

import os
import shutil

import pytest
from client_models import save_models

from package.release_tools import ROOT, dotnet, run, run_packager, tools
from package.windows_binaries import WindowsBinary

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(user CXX)
find_package(keelrt CONFIG REQUIRED)
add_executable(user user.cpp)
target_compile_features(user PRIVATE cxx_std_20)
target_link_libraries(user PRIVATE keelrt::keelrt -static -municode)
add_custom_command(TARGET user POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_RUNTIME_DLLS:user> .)
"""

CPP_PROGRAM = """
#include <bits/stdc++.h>
#include <windows.h>
#define min(a, b) as Microsoft has it
#define max(a, b) as Microsoft has it
#include <keelrt/build.hpp>
#include <keelrt/keelrt.hpp>
int wmain(int, wchar_t** arguments) {
  const std::vector<uint8_t> x{3, 8, 0, 1};
  const auto outputs = keelrt::Engine(std::filesystem::path(arguments[1])).run({{"x", x, {1, 4}}});
  for (const float y : outputs[0].values<float>()) std::printf("%g ", y);
  KeelrtEngine* engine = nullptr;
  if (keelrt_engine_from_file("mod\\xe8le.onnx", nullptr, &engine) == KEELRT_INVALID_ARGUMENT)
    std::printf("%s", std::string_view(keelrt_last_error()).ends_with("not valid UTF-8") ? "refused" : "unclear");
  return 0;
}
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save_models(tmp_path_factory.mktemp("modèles 模型"))


@pytest.fixture(scope="module")
def prefix(windows):
    return windows.keelrt_program.parents[1]


def copy_libraries(prefix, folder):
    for library in ("bin/libkeelrt.dll", "lib/keelrt-onnxruntime/onnxruntime.dll"):
        shutil.copy(prefix / library, folder)


def run_dotnet(windows, *arguments):
    runtime = windows.build.environments / "libraries/dotnet/dotnet.exe"
    return windows.run(runtime, *arguments, env={"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}).stdout


def test_a_cmake_project(windows, prefix, models, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    (tmp_path / "user.cpp").write_text(CPP_PROGRAM)
    target = ("-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_CXX_COMPILER={windows.mingw('g++')}")
    run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", *target, cwd=tmp_path)
    run("cmake", "--build", tmp_path / "build")
    assert windows.run(tmp_path / "build/user.exe", models / "halve.onnx").stdout == "1.5 4 0 0.5 refused"


def test_a_program_of_onnx_runtimes_api_prints_what_it_does_on_linux(windows, prefix, models, tmp_path):
    source = ("-std=c++20", "-isystem", tools() / "include/onnxruntime/core/session")
    source += (ROOT / "tests/bindings/ort_client.cpp",)
    theirs = (f"-L{tools()}/lib", f"-Wl,-rpath,{tools()}/lib", "-lonnxruntime", "-pthread")
    run(os.environ["CXX"], *source, *theirs, "-o", tmp_path / "client")
    ours = ("-static", "-municode", prefix / "lib/keelrt-onnxruntime/onnxruntime.lib")
    windows.compile("g++", *source, *ours, "-o", tmp_path / "client.exe")
    copy_libraries(prefix, tmp_path)
    assert windows.run(tmp_path / "client.exe", models).stdout == run(tmp_path / "client", models)


def test_the_entry_point_has_the_number_by_which_programs_import_it(windows, prefix):
    library = WindowsBinary(prefix / "lib/keelrt-onnxruntime/onnxruntime.dll", windows.build.environments / "tools")
    assert library.exports()[0] == "OrtGetApiBase"


def test_the_csharp_tests(windows, prefix, models, tmp_path):
    dotnet("build", ROOT / "bindings/csharp/Tests", "--configuration", "Release", env={"ArtifactsPath": str(tmp_path)})
    program = tmp_path / "bin/Tests/release/Tests.dll"
    copy_libraries(prefix, program.parent)
    assert "passed RunsAllocateNothing" in run_dotnet(windows, program, "BindingTests", models, "cpu")
    assert "passed StartsUpAndRunsAModel" in run_dotnet(windows, program, "OrtTableTests", models, "cpu")


def test_one_build_of_the_csharp_example_runs_on_both_systems(windows, build_dir, models, tmp_path):
    run_packager("port_packages", tmp_path / "dist", windows.build.folder, "--native", build_dir)
    project = shutil.copytree(ROOT / "bindings/csharp/Example", tmp_path / "Example")
    settings = {"NUGET_PACKAGES": str(tmp_path / "packages"), "RestoreSources": str(tmp_path / "dist")}
    dotnet("build", project, "--configuration", "Release", env=settings)
    command = (project / "bin/Release/net8.0/Example.dll", models / "halve.onnx")
    for said in (run_dotnet(windows, *command), dotnet(*command)):
        assert "1000000 calls" in said and ", 0 bytes allocated" in said
