"""bindings/onnxruntime_c against ONNX Runtime's own headers and library."""

import os
import subprocess
from pathlib import Path

import pytest

from package.release_tools import ROOT, ReleaseError, run, tools

HERE = Path(__file__).parent


def compile_with_ort(*arguments):
    headers = tools() / "include/onnxruntime/core/session"
    run(os.environ.get("CXX", "c++"), "-std=c++20", "-isystem", headers, *arguments)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    program = tmp_path_factory.mktemp("client") / "ort_client"
    link = [f"-L{tools()}/lib", f"-Wl,-rpath,{tools()}/lib,--enable-new-dtags", "-lonnxruntime", "-pthread"]
    compile_with_ort(HERE / "ort_client.cpp", "-o", program, *link)
    return program


def transcript(client, models, **env):
    done = subprocess.run([client, models], env=os.environ | env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines(), done.stderr


@pytest.mark.parametrize("way", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_a_program_linked_to_onnx_runtime_runs_on_ours(client, models, ort_library, way):
    expected, their_build = transcript(client, models)
    place = ort_library if way == "LD_PRELOAD" else ort_library.parent
    found, our_build = transcript(client, models, **{way: str(place)})
    assert their_build.startswith("ORT Build Info")
    # A warning from the dynamic loader would come first.
    assert our_build.startswith("KeelRT")
    assert "run: '6' '21' '18' '23' '22' '20'" in expected
    assert found == expected


def check_signatures(*sources):
    includes = [f"-I{ROOT}/bindings", f"-I{ROOT}/src", f"-I{ROOT}/include", "-include", HERE / "check_signatures.h"]
    compile_with_ort("-fsyntax-only", *includes, *sources)


def test_every_slot_has_its_position_and_signature():
    sources = [
        path for path in sorted((ROOT / "bindings/onnxruntime_c").glob("*.cpp")) if "table.offer" in path.read_text()
    ]
    assert len(sources) > 10
    check_signatures(*sources)


def test_a_wrong_signature_is_noticed(tmp_path):
    wrong = "table.ignore<keel::compat::Slot::SetInterOpNumThreads, OrtSessionOptions&, size_t>();"
    (tmp_path / "wrong.cpp").write_text(
        f'#include "onnxruntime_c/table.h"\nvoid add(keel::compat::Table& table) {{ {wrong} }}'
    )
    with pytest.raises(ReleaseError, match="static assertion failed"):
        check_signatures(tmp_path / "wrong.cpp")
