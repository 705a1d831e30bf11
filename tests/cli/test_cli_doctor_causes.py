"""Each cause that `doctor` finds in probe data is planted, beside the nearest case that must raise no alarm."""

import gzip
import json
import re
from pathlib import Path

import pytest
from cli_support import keelrt
from doctor_support import AT_WORK, H100, causes, doctor, finding, machine, recording, samples

POWER, HEAT, SET = 0x4, 0x20, 0x2
WSL = {"wsl": 2, "kernel_release": "5.15.167.4-microsoft-standard-WSL2"}
OTHER = [{"id": 77, "name": "python", "memory_bytes": 1 << 30}]
IDLE_GPU = {"busy_percent": 15, "memory_busy_percent": 3, "watts": 130}
ON_CPU = {"state": {"gpu_processes": 0}, "gpu": {"busy_percent": 0}}
ASLEEP = {"running_seconds": 0.1, "launching_seconds": 0.1}
WORKERS = {"running_seconds": 2.1, "launching_seconds": 0.1, "helping_seconds": 2}
THROTTLED = {"quota_periods": 10, "throttled_periods": 9, "throttled_seconds": 3}
QUEUED = {"running_seconds": 8, "queued_seconds": 8}


def place(**kind):
    return {"storage": [{"path": "/mnt/c/data", "mount_point": "/mnt/c", "file_system": "9p"} | kind]}


# For each: the cause and its severity; the facts and the load that show it; and those that come close.
CASES = [
    (
        "power-cap",
        "slow",
        ({}, {"gpu": {"clock_reasons": POWER, "sm_mhz": 1100}}),
        ({}, {"gpu": {"clock_reasons": POWER, "sm_mhz": 1700}}),
    ),
    (
        "power-cap",
        "slow",
        ({"gpu": {"power_limit_watts": 400}}, {"gpu": {"clock_reasons": POWER, "sm_mhz": 1700}}),
        ({"gpu": {"power_limit_watts": 600}}, {}),
    ),
    (
        "heat",
        "slow",
        ({}, {"gpu": {"clock_reasons": HEAT, "sm_mhz": 1200, "celsius": 90}}),
        ({}, {"gpu": {"celsius": 83}}),
    ),
    (
        "clock-set-low",
        "slow",
        ({}, {"gpu": {"clock_reasons": SET, "sm_mhz": 900}}),
        ({}, {"gpu": {"clock_reasons": SET}}),
    ),
    (
        "shared-gpu",
        "slow",
        ({"gpu": {"busy_percent": 95, "processes": OTHER}}, {}),
        ({"gpu": {"processes": OTHER}}, {"gpu": {"process_count": 2}}),
    ),
    ("shared-gpu", "slow", ({"gpu": {"busy_percent": 95, "processes": None}}, {}), ({"gpu": {"busy_percent": 4}}, {})),
    (
        "shared-gpu",
        "slow",
        ({}, {"gpu": {"process_count": 2}}),
        ({}, {"gpu": {"process_count": 2}, "state": {"gpu_processes": 2}}),
    ),
    ("partitioned-gpu", "note", ({"gpu": {"is_partitioned": True}}, {}), ({"gpu": {"is_partitioned": False}}, {})),
    ("pcie-link", "slow", ({}, {"gpu": {"pcie_width": 4}}), ({}, {"gpu": {"pcie_generation": 4}})),
    ("pcie-link", "slow", ({}, {"gpu": {"pcie_generation": 1}}), ({}, {"gpu": IDLE_GPU | {"pcie_generation": 1}})),
    (
        "memory-spill",
        "slow",
        ({"host": WSL}, {"gpu": {"used_memory_bytes": 85e9}}),
        ({}, {"gpu": {"used_memory_bytes": 85e9}}),
    ),
    ("wsl", "note", ({"host": WSL}, {}), ({"host": WSL}, ON_CPU)),
    ("windows-mount", "slow", (place(is_windows=True), {}), (place(), {})),
    ("remote-mount", "note", (place(is_remote=True), {}), (place(), {})),
    (
        "ptx-jit",
        "slow",
        ({"environment": {"CUDA_FORCE_PTX_JIT": "1"}}, {}),
        ({"environment": {"CUDA_FORCE_PTX_JIT": "0"}}, {}),
    ),
    ("jit-cache", "note", ({"jit_cache_is_writable": False}, {}), ({"environment": {"CUDA_CACHE_DISABLE": "0"}}, {})),
    (
        "launch-blocking",
        "slow",
        ({"environment": {"CUDA_LAUNCH_BLOCKING": "1"}}, {}),
        ({"environment": {"CUDA_LAUNCH_BLOCKING": "0"}}, {}),
    ),
    (
        "cpu-quota",
        "slow",
        ({"host": {"quota_cores": 1}}, ON_CPU | {"host": THROTTLED}),
        ({"host": {"quota_cores": 2}}, ON_CPU | {"host": {"quota_periods": 10}}),
    ),
    (
        "cpu-contention",
        "slow",
        ({}, ON_CPU | {"job": QUEUED, "host": {"busy_seconds": 16}}),
        ({}, ON_CPU | {"host": {"busy_seconds": 12}}),
    ),
    (
        "cpu-contention",
        "slow",
        ({}, {"gpu": IDLE_GPU, "job": QUEUED, "host": {"busy_seconds": 16}}),
        ({}, {"job": QUEUED, "host": {"busy_seconds": 16}}),
    ),
    (
        "too-many-threads",
        "slow",
        ({}, ON_CPU | {"job": {"running_seconds": 16, "queued_seconds": 48}}),
        ({}, ON_CPU | {"job": {"running_seconds": 16, "queued_seconds": 1}}),
    ),
    (
        "cpu-stolen",
        "slow",
        ({}, ON_CPU | {"host": {"stolen_seconds": 0.6}}),
        ({}, ON_CPU | {"host": {"stolen_seconds": 0.03}}),
    ),
    ("no-avx2", "slow", ({"has_avx2": False}, ON_CPU), ({"has_avx2": False}, {})),
    ("cpu-layout", "note", ({"host": {"memory_nodes": 2}}, ON_CPU), ({}, ON_CPU)),
    ("cpu-layout", "note", ({"host": {"efficiency_cpus": 8}}, ON_CPU), ({"host": {"efficiency_cpus": 16}}, ON_CPU)),
    ("gpu-unused", "note", ({}, ON_CPU), ({"gpus": []}, ON_CPU)),
    (
        "poor-kernels",
        "slow",
        ({}, {"gpu": {"memory_busy_percent": 2, "watts": 150}}),
        ({}, {"gpu": {"memory_busy_percent": 8, "watts": 690}}),
    ),
    ("launch-bound", "slow", ({}, {"gpu": IDLE_GPU}), ({}, {"gpu": IDLE_GPU, "job": WORKERS})),
    ("input-bound", "slow", ({}, {"gpu": IDLE_GPU, "job": WORKERS}), ({}, {"job": WORKERS})),
    (
        "input-bound",
        "slow",
        ({}, {"gpu": IDLE_GPU, "job": {"own_read_bytes": 2e7}}),
        ({}, {"gpu": IDLE_GPU, "job": {"own_read_bytes": 1e4}}),
    ),
    (
        "slow-storage",
        "slow",
        ({}, {"gpu": IDLE_GPU, "job": ASLEEP, "state": {"waits_for_storage": True}}),
        ({}, {"state": {"waits_for_storage": True}}),
    ),
]


def watch(tmp_path, facts, load):
    recorded = load if isinstance(load, list) else samples(**load)
    return doctor("--", "true", env=recording(tmp_path, machine=machine(**facts), samples=recorded, libraries={}))


@pytest.mark.parametrize(("cause", "severity", "planted", "close"), CASES, ids=[case[0] for case in CASES])
class TestCause:
    def test_is_found(self, tmp_path, cause, severity, planted, close):
        report = watch(tmp_path, *planted)
        assert causes(report).get(cause) == severity
        assert all(finding(report, cause)[part] for part in ("title", "evidence", "fix"))

    def test_raises_no_false_alarm(self, tmp_path, cause, severity, planted, close):
        assert causes(watch(tmp_path, *close)).get(cause) != severity


def test_a_healthy_run(tmp_path):
    env = recording(tmp_path, machine=machine(), samples=samples())
    assert doctor("--", "true", env=env)["findings"] == []
    said = " ".join(keelrt("doctor", "--", "true", env=env).stderr.split())
    assert "It waits on the GPU. Nothing is wrong." in said
    assert "kernels running 99% of the time memory busy 55% of the time power 560 of 700 W" in said


NO_FIGURE = {"busy_percent": None, "memory_busy_percent": None}


@pytest.mark.parametrize(
    ("load", "verdict"),
    [
        ({"job": ASLEEP}, "gpu"),
        ({"gpu": IDLE_GPU}, "cpu"),
        ({"gpu": IDLE_GPU, "job": {"launching_seconds": 0}}, "cpu"),
        ({"gpu": IDLE_GPU, "job": ASLEEP}, "input"),
        ({"gpu": {"busy_percent": 0}, "job": WORKERS}, "input"),
        ({"gpu": {"clock_reasons": HEAT, "sm_mhz": 1000}}, "throttled"),
        ({"gpu": IDLE_GPU, "host": THROTTLED}, "throttled"),
        ({"gpu": NO_FIGURE}, "gpu"),
        ({"gpu": NO_FIGURE | {"watts": None}}, "unknown"),
        ({"gpu": NO_FIGURE | {"watts": None}, "job": WORKERS}, "input"),
        ({"seconds": 0}, "unknown"),
    ],
)
def test_verdicts(tmp_path, load, verdict):
    assert watch(tmp_path, {}, load)["verdict"] == verdict


def test_a_slow_start_does_not_decide(tmp_path):
    load = samples(seconds=20)
    for sample in load[:120]:
        sample["gpus"][0]["busy_percent"] = 0 if sample["seconds"] < 10 else 3
    report = watch(tmp_path, {}, load)
    assert (report["verdict"], report["start_seconds"], report["findings"]) == ("gpu", 10, [])


@pytest.mark.parametrize(("cause", "working"), [("slow-start", range(570, 601)), ("slow-end", range(30))])
@pytest.mark.parametrize(
    ("load", "fix"),
    [({}, "computed"), ({"job": ASLEEP}, "slept"), ({"job": ASLEEP, "state": {"waits_for_storage": True}}, "storage")],
)
def test_a_long_idle_end_is_not_healthy(tmp_path, cause, working, load, fix):
    load = samples(seconds=60, **load)
    for tenth, sample in enumerate(load):
        sample["gpus"][0]["busy_percent"] = 99 if tenth in working else 2 * (tenth == 0)
    report = watch(tmp_path, {}, load)
    assert causes(report) == {cause: "slow"}
    assert fix in finding(report, cause)["fix"]
    assert finding(report, cause)["lost_share"] == pytest.approx(0.95, abs=0.01)


def test_each_wait_has_its_own_evidence(tmp_path):
    load = samples(IDLE_GPU, ASLEEP, seconds=30)
    for sample in load[150:]:
        for key in ASLEEP:
            sample["job"][key] += 0.9 * (sample["seconds"] - 15)
    report = watch(tmp_path, {}, load)
    assert re.search(r"slept for (89|90)%", finding(report, "input-bound")["evidence"])
    assert "kept 1.0 CPUs busy" in finding(report, "launch-bound")["evidence"]


def test_a_context_that_does_not_show(tmp_path):
    load = samples(state={"gpu_processes": 0})
    report = doctor(
        "--", "true", env=recording(tmp_path, machine=machine(), samples=load, libraries={"has_driver": True})
    )
    assert (report["verdict"], report["findings"]) == ("unknown", [])
    assert report["gpu_load"]["busy_share"] == pytest.approx(0.99)


def test_pauses_that_recur_are_not_start_up(tmp_path):
    load = samples(job=WORKERS, seconds=31)
    for tenth, sample in enumerate(load):
        sample["gpus"][0]["busy_percent"] = 90 if tenth % 20 == 0 else 0
    report = watch(tmp_path, {}, load)
    assert (report["verdict"], report["start_seconds"]) == ("input", 0)


@pytest.mark.parametrize(
    ("loop", "verdict", "slow"),
    [
        ("healthy", "gpu", []),
        ("starved", "input", ["input-bound"]),
        ("launches", "cpu", ["launch-bound"]),
        ("narrow", "gpu", ["poor-kernels"]),
    ],
)
def test_recordings_of_the_training_loops(tmp_path, loop, verdict, slow):
    """Of bench/training_loops.py on an H100. Each imports for four seconds after its first use of the GPU."""
    parts = json.loads(gzip.decompress((Path(__file__).parent / f"fixtures/h100_{loop}.json.gz").read_bytes()))
    report = doctor("--", "true", env=recording(tmp_path, **parts))
    assert (report["verdict"], list(causes(report))) == (verdict, slow)


@pytest.mark.parametrize(("size", "severity"), [(300_000_000, "slow"), (300_000, "note")])
def test_ptx_matters_by_its_share_of_the_loaded_code(tmp_path, size, severity):
    loaded = [{"runs": "native", "gpu_code_bytes": 500_000_000}, {"runs": "jit", "gpu_code_bytes": size}]
    env = recording(tmp_path, machine=machine(), samples=samples(), libraries={"with_gpu_code": loaded})
    assert causes(doctor("--", "true", env=env)) == {"ptx-jit": severity}


def test_the_card_in_use_is_found_among_others(tmp_path):
    cards = [H100 | {"busy_percent": 100, "used_memory_bytes": AT_WORK["used_memory_bytes"]}, H100 | {"index": 1}]
    load = samples()
    for sample in load:
        sample["gpus"].append(AT_WORK | IDLE_GPU | {"index": 1})
    report = watch(tmp_path, {"gpus": cards}, load)
    assert (report["gpu_index"], causes(report)) == (1, {"launch-bound": "slow"})


def test_findings_are_ranked_by_their_cost(tmp_path):
    load = {"gpu": IDLE_GPU | {"clock_reasons": HEAT, "sm_mhz": 1500}, "job": WORKERS}
    report = watch(tmp_path, {"host": WSL}, load)
    assert list(causes(report)) == ["input-bound", "heat", "wsl"]
    assert report["findings"][0]["lost_share"] == pytest.approx(0.85)


@pytest.mark.parametrize(("system", "command"), [("6.8.0", "numactl"), ("Windows 10.0.20348", "start /node 0")])
def test_advice_names_the_commands_of_the_system(tmp_path, system, command):
    report = watch(tmp_path, {"host": {"memory_nodes": 2, "kernel_release": system}}, ON_CPU)
    assert command in finding(report, "cpu-layout")["fix"]


@pytest.mark.parametrize(("used_bytes", "is_used"), [(H100["used_memory_bytes"], False), (9_000_000_000, True)])
def test_on_windows_a_loaded_driver_is_not_yet_use_of_the_gpu(tmp_path, used_bytes, is_used):
    load = {"gpu": {"busy_percent": 0, "used_memory_bytes": used_bytes}}
    report = watch(tmp_path, {"host": {"kernel_release": "Windows 10.0.26100"}}, load)
    assert (report["used_gpu"], "gpu-unused" in causes(report)) == (is_used, not is_used)
