"""The checks that guard the project can fail: the benchmark's verdicts, the include check, and the set-up script."""

import math
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from check_includes import faults
from checks.tidy_commands import for_clang, holders
from harness.cases import CPU_CASES, GPU_CASES, Case, select
from harness.on_cpu import core_shares
from harness.remote import Remote, RemoteError
from harness.results import BEST_PEER, KEELRT, Result, mean_speedups, relative_error
from harness.timing import Timing
from list_operators import page
from peers.engines import DRIVER_LIBRARY, NVIDIA_LIBRARY


def test_the_list_of_operators_is_current():
    assert (Path(__file__).parents[2] / "docs/reference/operators.md").read_text() == page() + "\n"


def test_cases():
    assert [sum(case.in_mean for case in cases) for cases in (CPU_CASES, GPU_CASES)] == [10, 13]
    assert [str(case) for case in select(GPU_CASES, ["seg1024", "ResNet50:8"])] == [
        "seg1024:1",
        "seg1024:4",
        "resnet50:8",
    ]
    for wrong in ("resnet", "resnet50:0", "resnet50:", "absent.onnx=absent.npz", "real/resnet50"):
        with pytest.raises(ValueError, match=wrong):
            select(CPU_CASES, [wrong])


def test_quantised_files_are_judged_against_their_source(tmp_path):
    small, inputs, source = (tmp_path / name for name in ("a=b.onnx", "inputs.npz", "float.onnx"))
    for file in (small, inputs, source):
        file.touch()
    plain, quantised = select(CPU_CASES, [f"{small}={inputs}", f"{small}={inputs}={source}"])
    assert (plain.file, plain.unquantised) == (small, plain)
    assert (quantised.file, quantised.unquantised.file, quantised.unquantised.inputs) == (small, source, inputs)
    sources = {
        str(case): str(case.unquantised) for case in select(CPU_CASES, ["Real", "q4"]) if case.unquantised != case
    }
    assert sources["real/minilm_quantized"] == sources["real/minilm_q4"] == "real/minilm"
    assert len(sources) == 4


def test_cases_side_by_side_share_no_core():
    assert core_shares([0, 2, 3, 5, 7], 2) == [[0, 2], [3, 5]]
    assert core_shares([0, 1], 8) == [[0, 1]]


def test_relative_error():
    reference = np.array([3, 4], np.float32)
    assert relative_error(np.array([3, 5], np.float32), reference) == pytest.approx(0.2)
    assert relative_error(np.array([3, np.nan], np.float32), reference) == math.inf
    assert relative_error(reference[None], reference) == math.inf


@pytest.mark.parametrize(
    ("precision", "error", "peer_error", "right"),
    [
        ("fp32", 1.9e-4, None, True),
        ("fp32", 2.1e-4, 1.0, False),
        ("fp16", 9e-3, 1e-4, True),
        ("fp16", 3.9e-2, 2e-2, True),
        ("fp16", 4.1e-2, 2e-2, False),
        ("fp16", 2e-2, math.inf, False),
        ("fp16", math.inf, None, False),
        ("int8", 0.11, 0.1, True),
        ("int8", 1.3e-3, 1e-3, False),
    ],
)
def test_error_limits(precision, error, peer_error, right):
    result = Result(Case("minilm", 1))
    result.judge(precision, error, peer_error)
    assert (not result.failures) == right


def test_the_mean_leaves_out_failures_and_the_tiny_model():
    def result(model, peer_ms, failures=()):
        return Result(
            Case(model, 1), list(failures), timings={KEELRT: Timing(1, [], 1), "peer": Timing(peer_ms, [], 1)}
        )

    results = [result("minilm", 2), result("resnet50", 8), result("tiny", 100), result("vit_b16", 100, ["wrong"])]
    assert mean_speedups(results) == {"peer": {"speedup": pytest.approx(4), "cases": 2}}


def test_each_case_is_held_to_its_faster_peer():
    timings = {KEELRT: Timing(2, [1, 4], 2), "slow": Timing(9, [9, 9], 2), "fast": Timing(3, [4, 2], 2)}
    result = Result(Case("minilm", 1), timings=timings)
    assert result.speedups() == {"slow": 4.5, "fast": 1.5, BEST_PEER: 1.5}
    assert result.spread() == (0.5, 4)


def test_libraries_beyond_the_driver_are_known():
    foreign = ["libcudart.so.12", "libcublasLt.so.13", "libcudnn.so.9", "libnvrtc.so.12", "libnvJitLink.so.13"]
    allowed = ["libcuda.so.580.1", "libnvidia-ptxjitcompiler.so.1", "libcurl.so.4", "libc.so.6"]
    assert [n for n in foreign + allowed if NVIDIA_LIBRARY.match(n) and not DRIVER_LIBRARY.match(n)] == foreign


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (["builtins.int", "x"], "ValueError"),
        (["signal.raise_signal", signal.SIGKILL], r"crashed \(Killed\)"),
        (["os._exit", 3], r"crashed \(exit 3\)"),
    ],
)
def test_a_failing_process_is_reported(call, cause):
    with pytest.raises(RemoteError, match=cause):
        Remote("engine", *call, timeout=60)


def test_a_hanging_process_is_reported():
    with Remote("engine", "threading.Event", timeout=60) as event:
        assert event.call("is_set") is False
        with pytest.raises(RemoteError, match="engine, wait: no answer"):
            event.call("wait", timeout=0.1)


def test_includes_point_one_way(tmp_path):
    files = {
        "base/error.h": "#include <string>",
        "os/linux/file.cpp": "#include <unistd.h>",
        "ir/graph.h": '#include "base/error.h"',
        "backends/cuda/kernels/a.cu": "#include <cuda/atomic>",
        "session/onnx/source.h": '#include "onnx/format/model.h"',
        "session/io/call.h": '#include "onnx/format/model.h"',
        "session/session.h": '#include "session/onnx/source.h"',
        "shape/up.h": '#include "ir/graph.h"',
        "runtime/across.h": '#include "ir/graph.h"',
        "plan/sneak.h": '#include "../ir/graph.h"',
        "tools/cli/system.h": "#include <sys/mman.h>",
        "extra/new.h": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert {fault.split(":")[0].removeprefix(f"{tmp_path.name}/") for fault in faults(tmp_path)} == set(list(files)[5:])


class TestEnvironment:
    """With a stand-in for micromamba that logs its action, and fails while the file `broken` exists."""

    @pytest.fixture(autouse=True)
    def machine(self, tmp_path):
        self.home, self.prefix, self.file = tmp_path, tmp_path / "my env", tmp_path / "environment.yml"
        self.file.write_text("one")
        (tmp_path / "bin").mkdir()
        for name in (
            "bash",
            "basename",
            "cat",
            "cmp",
            "cp",
            "dirname",
            "flock",
            "mkdir",
            "rm",
            "rmdir",
            "sed",
            "touch",
        ):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        self.tool = tmp_path / "bin/micromamba"
        self.tool.write_text('#!/bin/sh\necho "$1"\nmkdir -p "$5/conda-meta"\ntest ! -e broken\n')
        self.tool.chmod(0o755)

    def set_up(self, status=0):
        command = [Path(__file__).parents[2] / "scripts/setup/conda-env.sh", self.file, self.prefix]
        environment = {"PATH": os.fspath(self.home / "bin")}
        result = subprocess.run(command, cwd=self.home, env=environment, capture_output=True, text=True, timeout=60)
        assert result.returncode == status, result.stderr
        return result.stderr

    def test_it_is_created_once_and_updated_in_place(self):
        assert "\ncreate\n" in self.set_up()
        assert self.set_up() == ""
        (self.prefix / "mine").touch()
        self.file.write_text("two")
        assert "\ninstall\n" in self.set_up()
        assert (self.prefix / "mine").exists()

    def test_an_unfinished_one_is_begun_again(self):
        (self.home / "broken").touch()
        assert "could not install" in self.set_up(status=1)
        (self.home / "broken").unlink()
        assert "\ncreate\n" in self.set_up()

    def test_another_folder_is_left_alone(self):
        self.prefix.mkdir()
        (self.prefix / "thesis").touch()
        for _ in range(2):
            assert "not a conda environment" in self.set_up(status=1)
        assert (self.prefix / "thesis").exists()

    def test_the_lack_of_a_package_manager_is_explained(self):
        self.tool.unlink()
        assert "needs micromamba, mamba or conda" in self.set_up(status=1)


def test_re2_is_fetched_once_and_only_with_its_checksum(tmp_path):
    """The environment's Python is a stand-in, which notes what pip is asked and hands over an archive."""
    source = tmp_path / "grpcio-1/third_party/re2"
    for name in ("re2/re2.cc", "util/utf.h", "../zlib/zlib.h"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    python = tmp_path / "my env/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/bash\necho "$@"\ncp grpcio-1.tar.gz "${@: -1}"\n')
    python.chmod(0o755)

    def fetch():
        command = [Path(__file__).parents[2] / "scripts/setup/fetch-source.sh", tmp_path / "my env", "re2"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    failed = fetch()
    assert failed.returncode == 1 and "could not download" in failed.stderr
    shutil.make_archive(tmp_path / "grpcio-1", "gztar", tmp_path, "grpcio-1")
    assert "--require-hashes" in fetch().stderr
    files = sorted(path.name for path in (tmp_path / "my env/share/keelrt-re2").rglob("*.*"))
    assert files == ["re2.cc", "requirement.txt", "utf.h"]
    assert fetch().stderr == ""


def test_clang_tidy_reads_each_file_of_a_unity_build_alone(tmp_path):
    unity = tmp_path / "my büild" / "Unity" / "unity_0_cxx.cxx"
    unity.parent.mkdir(parents=True)
    unity.write_text('/* generated by CMake */\n\n#include "/a b/one.cpp"\n\n#include "/a b/twö.cpp"\n', "utf-8")
    options = '-DV=\\"1\\" -Wa,-mbig-obj -include "/a b/cmake_pch.hxx" -include mine.h -c'

    def rewritten(file):
        entries = for_clang({"directory": "/b", "file": file, "command": f'g++ {options} "{file}"'})
        return {entry["file"]: entry["arguments"] for entry in entries}

    kept = ["g++", '-DV="1"', "-include", "mine.h", "-c"]
    assert rewritten(str(unity)) == {file: [*kept, file] for file in (str(unity), "/a b/one.cpp", "/a b/twö.cpp")}
    assert rewritten("/a b/apart.cpp") == {"/a b/apart.cpp": [*kept, "/a b/apart.cpp"]}
    sources = ["/a b/unbuilt.cpp", "/a b/one.cpp", "/a b/twö.cpp"]
    assert holders(sources, [str(unity), "/a b/apart.cpp"]) == [str(unity), "/a b/unbuilt.cpp"]
    assert holders(sources, []) == sources


@pytest.mark.parametrize(
    ("settings", "has_orin"),
    [([], False), (["KEEL_ARM64=ON"], True), (["KEEL_ARM64=ON", "KEELRT_FATBINS_FROM=x"], False)],
)
def test_arm64_has_kernels_for_jetson_orin(settings, has_orin):
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("needs nvcc")
    settings = [f"-D{each}" for each in (*settings, f"KEELRT_NVCC={nvcc}", "KEELRT_CUDA_ARCHS=all")]
    script = Path(__file__).parents[2] / "cmake/CudaArchitectures.cmake"
    said = subprocess.run(["cmake", *settings, "-P", script], capture_output=True, text=True, check=True).stdout
    assert ("mma (sm_80 sm_87 " in said, "mma (sm_80 sm_90 " in said) == (has_orin, not has_orin)
