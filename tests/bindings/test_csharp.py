"""Builds and runs bindings/csharp/Tests."""

import pytest

from package.release_tools import ROOT, dotnet, tools


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    artifacts = tmp_path_factory.mktemp("csharp")
    dotnet("build", ROOT / "bindings/csharp/Tests", "--configuration", "Release", env={"ArtifactsPath": str(artifacts)})
    return artifacts / "bin/Tests/release/Tests.dll"


def test_the_binding(program, models, build_dir):
    said = dotnet(program, "BindingTests", models, "cpu", env={"LD_LIBRARY_PATH": str(build_dir / "lib")})
    assert "passed RunsAllocateNothing" in said


def test_the_gpu_memory_limit(program, models, build_dir):
    if not (simulated := build_dir / "lib/tests/simulated").is_dir():
        pytest.skip("needs the simulated GPU")
    assert "passed" in dotnet(program, "GpuMemoryTests", models, "cuda", env={"LD_LIBRARY_PATH": str(simulated)})


def test_the_calls_of_microsofts_binding(program, models, ort_library, build_dir):
    """On ONNX Runtime too, which shows that the calls are right."""
    beside_program = program.with_name("libonnxruntime.so")
    for library, build in ((tools() / "lib/libonnxruntime.so", "ORT Build Info"), (ort_library, "KeelRT")):
        beside_program.unlink(missing_ok=True)
        beside_program.symlink_to(library)
        said = dotnet(program, "OrtTableTests", models, "cpu", env={"LD_LIBRARY_PATH": str(build_dir / "lib")})
        assert build in said
        assert "passed StartsUpAndRunsAModel" in said
