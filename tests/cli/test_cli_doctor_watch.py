"""`keelrt doctor -- COMMAND` on real processes: their streams, ends and signals, their waits and their libraries."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from cli_support import BUILD, keelrt
from doctor_support import causes, doctor, finding, mock_driver, watch_python
from gpu_binaries import HAS_TOOLS, binary, fatbin

WATCH = [BUILD / "bin/keelrt", "doctor", "--"]
SPIN = "import time\nend = time.time() + 1.6\nwhile time.time() < end: pass\n"
# The driver starts a thread of this name with each context.
CONTEXT = """
import threading, time
thread = threading.Thread(target=time.sleep, args=[99], daemon=True)
thread.start()
with open(f"/proc/self/task/{thread.native_id}/comm", "w") as name: name.write("cuda-EvtHandlr")
"""
needs_toolkit = pytest.mark.skipif(not HAS_TOOLS, reason="needs the CUDA toolkit")


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    return mock_driver(tmp_path_factory.mktemp("driver"))


def test_the_command_keeps_its_arguments_streams_and_status():
    arguments = ["[a,b]", "", "--json", "--", "é t"]
    result = keelrt(
        "doctor", "--", "sh", "-c", 'cat; printf "%s|" "$@"; exit 7', "sh", *arguments, input="in ", status=7
    )
    assert result.stdout == "in " + "|".join(arguments) + "|"
    assert "ended with status 7" in " ".join(result.stderr.split())


def test_json_has_standard_output_to_itself():
    assert doctor("--", "echo", "hello")["command"] == ["echo", "hello"]


def test_a_command_that_cannot_start(tmp_path):
    assert "cannot run" in keelrt("doctor", "--", tmp_path / "absent", status=127).stderr
    assert "cannot run" in keelrt("doctor", "--", tmp_path, status=126).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_are_passed_on_and_back(number):
    source = f"import signal, time; signal.signal({number}, signal.SIG_DFL); print(flush=True); time.sleep(60)"
    with subprocess.Popen([*WATCH, sys.executable, "-S", "-c", source], stdout=-1, stderr=-1, text=True) as watcher:
        watcher.stdout.readline()
        watcher.send_signal(number)
        assert f"killed by signal {number}" in " ".join(watcher.communicate(timeout=30)[1].split())
    assert watcher.returncode == -number


def test_control_c_reaches_the_command_once():
    source = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(2 if signal.sigtimedwait([signal.SIGINT], 0.3) else 1)
"""
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *WATCH, sys.executable, "-S", "-c", source]
    with subprocess.Popen(command, stdin=terminal, stdout=-1, stderr=-1) as watcher:
        watcher.stdout.readline()
        os.write(keyboard, b"\x03")
        assert b"ended with status 1" in b" ".join(watcher.communicate(timeout=30)[1].split())
    os.close(keyboard)
    os.close(terminal)


def test_a_program_that_launches_without_rest(mock):
    report = watch_python(CONTEXT + SPIN, env=mock(busy=5, memory_busy=1))
    assert report["verdict"] == "cpu"
    assert "launch-bound" in causes(report)


def test_a_program_that_waits_for_its_worker(mock):
    source = f"{CONTEXT}\nimport os\nif os.fork() == 0: exec({SPIN!r})\nelse: os.wait()"
    report = watch_python(source, env=mock(busy=5, memory_busy=1))
    assert report["verdict"] == "input"
    assert report["host_load"]["helping_cores"] > 3 * report["host_load"]["launching_cores"]
    assert max(sample["job"]["gpu_processes"] for sample in report["samples"]) == 1


def test_orphans_and_short_lived_children_count():
    burn = f"{sys.executable} -S -c 'import time\nwhile time.process_time() < 0.05: pass'"
    report = doctor("--", "sh", "-c", f"({burn} &) | cat; {burn}; {burn}")
    assert 0.11 < report["samples"][-1]["job"]["running_seconds"] < 1


def test_another_program_on_the_same_cpu():
    def on_one_cpu():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    with subprocess.Popen(["sh", "-c", "while :; do :; done"], preexec_fn=on_one_cpu) as rival:
        try:
            report = watch_python(SPIN, preexec_fn=on_one_cpu)
        finally:
            rival.kill()
    if report["samples"][-1]["job"]["queued_seconds"] == 0:
        pytest.skip("this kernel does not count the time for which threads wait for a CPU")
    assert finding(report, "cpu-contention")["lost_share"] > 0.3


def test_a_sleeper_is_not_short_of_cpus():
    report = doctor("--", "sleep", "1.2")
    assert report["verdict"] == "input"
    assert "cpu-contention" not in causes(report)


def loading(library, status=0):
    return f"import ctypes, sys, time; ctypes.CDLL({str(library)!r}); time.sleep(0.7); sys.exit({status})"


@needs_toolkit
@pytest.mark.parametrize(
    ("holds", "status", "found"),
    [
        (["sm_90", "compute_80"], 0, {}),
        (["sm_80", "compute_80"], 0, {"ptx-jit": "slow"}),
        (["sm_80"], 1, {"no-kernel-image": "broken"}),
        (["sm_80"], 0, {"no-kernel-image": "note"}),
    ],
)
def test_loaded_libraries_are_checked_against_the_card(tmp_path, mock, holds, status, found):
    library = binary(tmp_path / "lib kernels.so", fatbin(tmp_path / "kernels.fatbin", *holds))
    report = watch_python(loading(library, status), env=mock(major=9, minor=0), status=status)
    assert {str(library): holds}.items() <= {
        each["path"]: each["targets"] for each in report["libraries"]["with_gpu_code"]
    }.items()
    assert {
        cause: severity for cause, severity in causes(report).items() if cause in ("ptx-jit", "no-kernel-image")
    } == found


def test_the_commands_own_variables_count(mock):
    source = CONTEXT + "time.sleep(0.7)"
    report = doctor("--", "env", "CUDA_LAUNCH_BLOCKING=1", sys.executable, "-S", "-c", source, env=mock())
    assert "launch-blocking" in causes(report)


@pytest.mark.parametrize("is_planted", [True, False])
def test_an_installation_of_onnx_runtime_that_falls_back(tmp_path, is_planted):
    capi = tmp_path / "site/onnxruntime/capi"
    capi.mkdir(parents=True)
    cudnn = binary(tmp_path / "libcudnn.so.1", options=["-Wl,-soname,libcudnn.so.1"])
    provider = binary(capi / "libonnxruntime_providers_cuda.so", options=["-Wl,--no-as-needed", cudnn])
    for package in ["onnxruntime_gpu", "onnxruntime" if is_planted else "onnxruntime_extensions"]:
        (tmp_path / f"site/{package}-1.24.2.dist-info").mkdir()
    env = os.environ | {"LD_LIBRARY_PATH": "" if is_planted else str(tmp_path)}
    report = watch_python(loading(binary(capi / "onnxruntime_pybind11_state.so")), env=env)
    expected = "slow" if is_planted else None
    assert [causes(report).get(cause) for cause in ("missing-library", "package-clash")] == [expected] * 2
    if is_planted:
        assert f"{provider} needs libcudnn.so.1," in finding(report, "missing-library")["evidence"]
