"""`keelrt explain --on`, with the GPU hidden."""

import json
import os

import pytest
from cli_support import MISUSE, keelrt, refusal, save_model
from explain_support import findings, save_layers

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
PRODUCT = "g (float16[4096, 4096] x) => (float16[4096, 4096] y) { y = MatMul(x, x) }"
STREAM = "g (float[n] x) => (float[n] y) { y = Relu(x) }"

pytestmark = pytest.mark.skipif(
    "GPU kernels: none" in keelrt("--version").stdout, reason="this build cannot plan for a GPU"
)


def estimate(model, cards, *flags):
    return json.loads(keelrt("explain", model, "--on", cards, "--json", *flags, env=NO_GPU).stdout)


def seconds(report):
    return [card["seconds"] for card in report["cards"]]


def test_each_kind_of_work_follows_its_own_ceiling(tmp_path):
    product = estimate(save_model(tmp_path / "product.onnx", PRODUCT), "h100,h200,a100,a30")
    h100, h200, a100, a30 = seconds(product)
    assert {card["bound"] for card in product["cards"]} == {"arithmetic"}
    assert 1 < h100 / (2 * 4096**3 / 989.4e12) < 2
    assert h200 / h100 == pytest.approx(1, abs=0.03) and a30 / a100 == pytest.approx(312 / 165, rel=0.05)

    stream = estimate(save_model(tmp_path / "stream.onnx", STREAM), "h100,h200", "--shapes", "x:50000000")
    h100, h200 = seconds(stream)
    assert {card["bound"] for card in stream["cards"]} == {"memory"}
    assert 1 < h100 / (8 * 50e6 / 3350e9) < 1.4 and h100 / h200 == pytest.approx(4800 / 3350, rel=0.12)


def test_no_step_is_faster_than_the_card(tmp_path):
    model = save_layers(tmp_path / "layers.onnx", 1 << 15)
    for precision, teraflops in ("fp32", 8.1), ("fp16", 65):
        (card,) = estimate(model, "t4", "--precision", precision)["cards"]
        for step in card["steps"]:
            assert step["seconds"] > max(step["flops"] / (teraflops * 1e12), step["bytes"] / 320e9)


def test_it_is_labelled_and_has_a_range(tmp_path):
    model = save_layers(tmp_path / "layers.onnx")
    assert keelrt("explain", model, "--on", "t4", env=NO_GPU).stdout.startswith("This is an estimate")
    report = estimate(model, "GTX 1070, RTX-3090,H100", "--precision", "fp16")
    assert (report["kind"], report["precision"]) == ("estimate", "fp16")
    assert [card["kernels"] for card in report["cards"]] == ["fma", "mma", "hopper"]
    assert all(card["low_seconds"] < card["seconds"] < card["high_seconds"] for card in report["cards"])


def test_the_card_with_the_better_headline_can_lose(tmp_path):
    model = save_model(tmp_path / "stream.onnx", STREAM)
    finding = findings(estimate(model, "a30,a40", "--shapes", "x:10000000"))["card-strengths"]
    assert (
        finding["title"].startswith("The A40 has 3.6 times the fp32 rate") and "696 against 933" in finding["evidence"]
    )
    assert estimate(model, "a30,a100", "--shapes", "x:10000000")["findings"] == []


def test_work_that_the_data_decides_is_said_to_be_left_out(tmp_path):
    graph = "g (float[64] x) => (float[1, ?] y) { n = NonZero(x)\n y = Cast <to = 1> (n) }"
    model = save_model(tmp_path / "g.onnx", graph)
    (card,) = estimate(model, "a30")["cards"]
    assert card["unknown_steps"] > 0 and card["high_seconds"] is None
    assert " or more" in keelrt("explain", model, "--on", "a30").stdout


def test_a_card_that_is_too_small(tmp_path):
    graph = "g (float[1, 1] x) => (float[1000, 1000000] a, float[1000, 1000000] b, float[1000, 1000000] c) {"
    graph += """ shape = Constant <value = int64[2] {1000, 1000000}> ()
        a = Expand(x, shape)\n b = Softmax(a)\n c = Softmax(b) }"""
    found = estimate(save_model(tmp_path / "g.onnx", graph), "gtx1070,t4")["findings"]
    (finding,) = (each for each in found if each["cause"] == "does-not-fit")
    assert "GTX 1070" in finding["title"] and "at least 12.0 GB" in finding["evidence"]


def test_spellings_of_cards(tmp_path):
    keys = {
        "3090": "rtx3090",
        "NVIDIA GeForce GTX 1070": "gtx1070",
        "tesla_t4": "t4",
        "A100 SXM 40 GB": "a100-40gb",
        "NVIDIA A100-SXM4-40GB": "a100-40gb",
        "A100 SXM 80 GB": "a100",
        "NVIDIA H100 80GB HBM3": "h100",
        "H200 SXM": "h200",
    }
    report = estimate(save_layers(tmp_path / "layers.onnx"), ",".join(keys))
    assert [card["card"] for card in report["cards"]] == list(keys.values())


def test_a_card_without_figures_does_not_borrow_those_of_another(tmp_path):
    model = save_layers(tmp_path / "layers.onnx")
    for name, architecture in {"RTX 5090": 120, "H100 PCIe": 90, "rtx3090ti": 86, "sm_86": 86}.items():
        assert f'"{name}" is sm_{architecture}, but an estimate needs' in refusal("explain", model, "--on", name)


def test_refusals(tmp_path):
    model = save_layers(tmp_path / "layers.onnx")
    assert 'the card "a31" is unknown; the table has gtx1070, t4, a30' in refusal("explain", model, "--on", "a30,a31")
    assert "the T4 lacks bf16" in refusal("explain", model, "--on", "t4", "--precision", "bf16")
    assert "excludes" in refusal("explain", model, "--on", "a30", "--copies", status=MISUSE)
