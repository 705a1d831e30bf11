"""Each cause that needs a model's run: planted, and absent from a like run without it.

A test with `recorded` in its name changes the measurements of a saved report. The others plant the cause for real.
"""

import numpy as np
import onnx
import pytest
from cli_support import keelrt, save_model
from explain_support import (
    DEVICES,
    SIMULATED,
    explain,
    findings,
    normal,
    real_gpu,
    recorded,
    reread,
    save_layers,
    save_with_weights,
)

pytestmark = pytest.mark.alone


def planted(report, cause, severity="slow"):
    finding = findings(report)[cause]
    assert finding["severity"] == severity and finding["evidence"] and finding["fix"]
    assert severity == "note" or not report["healthy"]
    return finding


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    """A real run on the CPU, which is the twin of the planted ones."""
    return explain(save_layers(tmp_path_factory.mktemp("healthy") / "layers.onnx"), seconds=0.2)


@pytest.mark.parametrize(
    "cause",
    [
        "gpu-not-used",
        "forced-kernels",
        "pageable-copies",
        "copies",
        "idle-gaps",
        "compiles-in-run",
        "tuned-elsewhere",
        "tuned-for-other-shapes",
        "host-steps",
        "mid-run-waits",
        "small-kernels",
        "poor-kernel",
        "excess-work",
        "quantisation-overhead",
        "full-precision",
        "no-half-arithmetic",
        "subnormal-weights",
        "weights-as-inputs",
    ],
)
def test_no_false_alarm(healthy, tmp_path, cause):
    assert cause not in findings(healthy)
    # From the host, that model's input takes longer to copy than it does to run.
    assert findings(reread(tmp_path, recorded())).get(cause, {}).get("severity") == (
        "note" if cause == "copies" else None
    )


def test_a_healthy_run_says_so(healthy):
    assert healthy["healthy"] and healthy["summary"][-1] == "Nothing is wrong."


@pytest.mark.gpu
@real_gpu
def test_a_healthy_gpu_run_says_so(tmp_path):
    report = explain(save_layers(tmp_path / "layers.onnx", 65536), "--precision", "fp16", device="cuda")
    assert report["healthy"], report["findings"]


def test_a_gpu_that_is_passed_over(tmp_path):
    model, machine = save_layers(tmp_path / "layers.onnx", 8), {"gpus": [{"name": "NVIDIA A40"}]}
    if SIMULATED:
        pytest.skip("the simulated GPU cannot be hidden")
    report = explain(model, device="auto", machine=machine, CUDA_VISIBLE_DEVICES="")
    assert report["reason"] in planted(report, "gpu-not-used")["evidence"]


def test_a_forced_instruction_set(tmp_path, healthy):
    if healthy["kernels"] == "baseline":
        pytest.skip("this processor has nothing better")
    report = explain(save_layers(tmp_path / "layers.onnx"), seconds=0.3, KEELRT_CPU_ISA="baseline")
    assert f"can run the {healthy['kernels']} ones" in findings(report)["forced-kernels"]["title"]
    assert report["seconds"]["best_kernels"] > 0


@pytest.mark.gpu
@real_gpu
def test_a_forced_gpu_tier(tmp_path):
    model = save_layers(tmp_path / "layers.onnx", 65536)
    report = explain(model, "--precision", "fp16", "--gpu-tier", "fma", device="cuda")
    if report["traits"]["best_kernels"] == "fma":
        pytest.skip("this card has nothing better")
    assert planted(report, "forced-kernels")["lost_share"] > 0.3


@pytest.mark.gpu
@real_gpu
def test_copies(tmp_path):
    model = save_model(tmp_path / "g.onnx", "g (float[8000000] x) => (float[8000000] y) { y = Relu(x) }")
    pageable, pinned, resident = (explain(model, *flags, device="cuda") for flags in (["--copies"], ["--pinned"], []))
    planted(pageable, "pageable-copies")
    assert "64.0 MB" in planted(pinned, "copies")["evidence"] and "pageable-copies" not in findings(pinned)
    assert planted(resident, "copies", "note") and resident["healthy"]


def test_recorded_copies_are_ranked_by_their_cost(tmp_path):
    report = recorded() | {"copies": "pageable"}
    run = report["seconds"]["resident"]
    for pinned, pageable, order in (3, 10, ["pageable-copies", "copies"]), (7, 10, ["copies", "pageable-copies"]):
        report["seconds"] |= {"pinned": (pinned + 1) * run, "pageable": pageable * run, "after_pause": 0}
        found = [each for each in reread(tmp_path, report)["findings"] if each["severity"] == "slow"]
        assert [each["cause"] for each in found] == order
        costs = {"copies": pinned / pageable, "pageable-copies": (pageable - pinned - 1) / pageable}
        assert {each["cause"]: each["lost_share"] for each in found} == pytest.approx(costs)
    report["seconds"] |= {"pinned": 1.05 * run, "pageable": 1.1 * run}
    assert reread(tmp_path, report)["healthy"]


@pytest.mark.parametrize("device", DEVICES)
def test_idle_gaps(tmp_path, device):
    """A run of a few microseconds finds its code and its data out of the caches."""
    model = save_model(tmp_path / "g.onnx", "g (float[64] x) => (float[64] y) { y = Softmax(x) }")
    report = explain(model, "--gap", 0.05, device=device, seconds=0.3)
    assert planted(report, "idle-gaps")["lost_share"] > 0.25
    assert report["run_seconds"] == report["seconds"]["after_pause"]


def test_recorded_clocks_that_fall_in_a_pause(tmp_path):
    report = recorded() | {"has_gaps": True}
    run = report["seconds"]["resident"]
    report["seconds"] |= {"pause": 0.2, "after_pause": 5 * run}
    report["clocks"] |= {"most_sm_mhz": 1980, "idle_sm_mhz": 345}
    finding = planted(reread(tmp_path, report), "idle-gaps")
    assert "from 1980 to 345 MHz" in finding["evidence"] and finding["lost_share"] == pytest.approx(0.8)
    report["seconds"]["after_pause"] = 1.1 * run
    assert reread(tmp_path, report)["healthy"]


def test_recorded_warm_up(tmp_path):
    report = recorded()
    report["seconds"]["first"] = 1.0
    assert "the first run 1.00 s" in planted(reread(tmp_path, report), "warm-up", "note")["evidence"]
    report["seconds"]["first"] = 2 * report["seconds"]["resident"]
    assert "warm-up" not in findings(reread(tmp_path, report))


def test_inputs_that_need_a_plan_of_their_own(tmp_path):
    graph = "g (float[8, 8] x, int64[1] axes) => (float[?] y) { y = ReduceSum <keepdims = 0> (x, axes) }"
    np.save(tmp_path / "axes.npy", np.array([1]))
    report = explain(save_model(tmp_path / "g.onnx", graph), "-i", tmp_path / "axes.npy", "--random")
    planted(report, "compiles-in-run")


@pytest.mark.gpu
def test_tuning_that_does_not_apply(tmp_path):
    model, engine = save_layers(tmp_path / "layers.onnx", "rows"), tmp_path / "layers.plan"
    keelrt("build", model, "-o", engine, "--device", "cuda", "--shapes", "x:8x256", "--level", 1)
    causes = {"tuned-elsewhere", "tuned-for-other-shapes"}
    assert not causes & set(findings(explain(engine, device="cuda")))
    far = explain(engine, "--shapes", "x:256x256", device="cuda")
    assert "tuned for x 8x256, and ran at x 256x256" in planted(far, "tuned-for-other-shapes")["evidence"]
    planted(explain(engine, "--precision", "fp16", device="cuda"), "tuned-elsewhere")


@pytest.mark.parametrize("device", DEVICES)
def test_host_steps(tmp_path, device):
    graph = """g (float[2000] x) => (float[2000] y) {
        [spell] text = Cast <to = 8> (x)
        back = Cast <to = 1> (text)
        y = Relu(back)
    }"""
    finding = planted(explain(save_model(tmp_path / "g.onnx", graph), device=device), "host-steps")
    assert "(Cast)" in finding["evidence"] and finding["lost_share"] > 0.5


@pytest.mark.gpu
@real_gpu
def test_waits_in_mid_run(tmp_path):
    chain = "\n".join(f"n{i} = NonZero(v{i})\n v{i + 1} = Cast <to = 1> (n{i})" for i in range(3))
    model = save_model(tmp_path / "g.onnx", f"g (float[64] v0) => (float[?, ?] v3) {{ {chain} }}")
    assert "3 waits" in planted(explain(model, device="cuda"), "mid-run-waits")["evidence"]


def test_recorded_waits(tmp_path):
    report = recorded()
    run = report["seconds"]["resident"]
    report["steps"].append({"kind": "wait", "kernel": "read a size", "nodes": "nms", "calls": 80, "seconds": run})
    report["seconds"]["resident"] = 2 * run
    finding = planted(reread(tmp_path, report), "mid-run-waits")
    assert "80 waits" in finding["evidence"] and finding["lost_share"] == pytest.approx(0.5)


@pytest.mark.parametrize("device", DEVICES)
def test_small_kernels(tmp_path, device):
    chain = "\n".join(f"s{i + 1} = Softmax(s{i})" for i in range(200))
    model = save_model(tmp_path / "g.onnx", f"g (float[4] s0) => (float[4] s200) {{ {chain} }}")
    assert "200 kernels" in planted(explain(model, device=device), "small-kernels", "note")["evidence"]


def test_a_poor_kernel(tmp_path):
    graph = "g (float[20000] x) => (float[20000] y, int64[20000] i) <int64[1] k = {20000}> { [rank] y, i = TopK(x, k) }"
    assert '"rank" (TopK)' in planted(explain(save_model(tmp_path / "g.onnx", graph)), "poor-kernel")["evidence"]


def test_quantisation_that_does_not_pay(tmp_path):
    def report(graph):
        weights = np.random.default_rng(0).integers(-100, 100, (512, 512), np.int8)
        constants = {"s": np.array(0.1, np.float32), "z": np.array(128, np.uint8), "zw": np.array(0, np.int8)}
        return explain(save_with_weights(tmp_path / "g.onnx", graph, w=weights, **constants))

    header = "g (float[256, 512] x) => (float[256, 512] y)"
    around = "q = QuantizeLinear(x, s, z)\n d = DequantizeLinear(q, s, z)"
    planted(report(f"{header} {{ {around}\n y = Sigmoid(d) }}"), "quantisation-overhead")
    fused = report(f"{header} {{ {around}\n f = DequantizeLinear(w, s, zw)\n y = MatMul(d, f) }}")
    assert any(step["operands"] == "i8" for step in fused["steps"])
    assert "quantisation-overhead" not in findings(fused)


def test_a_name_is_not_taken_for_an_operator_type(tmp_path):
    model = onnx.load(save_model(tmp_path / "g.onnx", "g (float[256, 512] x) => (float[256, 512] y) { y = Sin(x) }"))
    model.graph.node[0].name = 'a" (QuantizeLinear), node "b'
    onnx.save(model, tmp_path / "g.onnx")
    report = explain(tmp_path / "g.onnx")
    for each in (report, reread(tmp_path, report)):
        assert [step["op_types"] for step in each["steps"]] == [["Sin"]]
        assert "quantisation-overhead" not in findings(each)


def test_recorded_quantisation_in_a_report_without_operator_types(tmp_path):
    report = recorded()
    assert "quantisation-overhead" not in findings(reread(tmp_path, report))
    for step in report["steps"]:
        step["nodes"] = 'node "a (b), "c" (d" (Conv), node -> "y" (DequantizeLinear)'
    read = reread(tmp_path, report)
    assert read["steps"][0]["op_types"] == ["Conv", "DequantizeLinear"]
    assert "quantisation-overhead" in findings(read)


def test_recorded_float32_on_a_card_with_tensor_cores(tmp_path):
    report = recorded() | {"precision": "fp32"}
    for step in report["steps"]:
        step["operands"] = step["operands"] and "f32"
    assert "--precision fp16" in planted(reread(tmp_path, report), "full-precision", "note")["fix"]


def test_half_weights_on_the_cpu(tmp_path):
    model = save_layers(tmp_path / "layers.onnx", 8, normal(256, 256, dtype=np.float16))
    planted(explain(model), "no-half-arithmetic", "note")


def test_subnormal_weights(tmp_path):
    model = save_layers(tmp_path / "layers.onnx", 8, np.full((256, 256), 1e-41, np.float32))
    assert "65536 of 65536" in planted(explain(model), "subnormal-weights", "note")["evidence"]


def test_weights_listed_as_inputs(tmp_path):
    graph = "g (float[8, 8] x, float[8, 8] w) => (float[8, 8] y) { y = MatMul(x, w) }"
    report = explain(save_with_weights(tmp_path / "g.onnx", graph, w=normal(8, 8)))
    assert "1 initializer" in planted(report, "weights-as-inputs", "note")["evidence"]


def test_the_machine_s_findings_are_shown_too(tmp_path):
    report = explain(save_layers(tmp_path / "layers.onnx", 8), machine={"has_avx2": False})
    assert report["machine_findings"] and all(each in report["findings"] for each in report["machine_findings"])
