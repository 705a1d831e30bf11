"""keelrt.build: tuned engines give the model's answers, at sizes that were timed and at others."""

import warnings

import networks
import numpy as np
import pytest
from checking import assert_close, load_oracle, serialized
from graphs import Graph

import keelrt

SQUARE = "square (float[n, 64] x, float[64, 64] w) => (float[n, 64] y) { [product] y = MatMul(x, w) }"
ROWS = {"x": [(1, 64), (2, 64), (4, 64)]}

NETWORKS = {
    "classifier": (
        networks.classifier,
        [(1, 3, 16, 16), (2, 3, 32, 32), (4, 3, 32, 32)],
        lambda: networks.images((2, 32, 32), (3, 32, 32), (1, 16, 16), (5, 40, 24)),
    ),
    "encoder": (
        lambda: networks.Encoder("eager").model(),
        [(1, 4), (2, 16), (4, 16)],
        lambda: networks.sentences((2, 16), (3, 14), (1, 4), (7, 9)),
    ),
}


@pytest.fixture(autouse=True)
def notices_are_errors():
    with warnings.catch_warnings(action="error", category=keelrt.Notice):
        yield


@pytest.mark.parametrize("network", NETWORKS)
def test_a_tuned_network_is_right(setting, network, tmp_path):
    make, shapes, feeds = NETWORKS[network]
    model, path = make(), tmp_path / "model.plan"
    built = keelrt.build(
        serialized(model), path, device=setting.device, precision=setting.precision, profiles={"*": shapes}
    )
    loaded = [
        keelrt.InferenceSession(each, keelrt.SessionOptions(device=setting.device))
        for each in (path, path.read_bytes())
    ]
    assert built.build_info.timed > 0 or setting.device == "cpu"
    for session in loaded:
        assert session.info.precision == setting.precision
        assert (session.build_info.format_version, session.build_info.timed) == (1, 0)
        assert (session.build_info.records, session.build_info.profiles) == (
            built.build_info.records,
            built.build_info.profiles,
        )
    oracle = load_oracle(model)
    for feed in feeds():
        outputs = built.run(None, feed)
        assert_close(outputs[0], oracle.run(None, feed)[0], setting.limit)
        for session in loaded:
            np.testing.assert_array_equal(session.run(None, feed)[0], outputs[0])
            assert [step.kernel for step in session.profile(feed)] == [step.kernel for step in built.profile(feed)]


@pytest.mark.gpu
def test_branches_and_loops_are_tuned():
    model = """nested (float[8, 64] x, float[64, 64] w, float[64, 32] v, bool c) => (float[8, 32] y) {
        trips = Constant<value = int64 {3}>()
        z = Loop<body = body (int64 i, bool go, float[8, 64] a) => (bool again, float[8, 64] b) {
            again = Identity(go)
            b = MatMul(a, w)
        }>(trips, , x)
        y = If<then_branch = yes () => (float[8, 32] p) { p = MatMul(z, v) },
               else_branch = no () => (float[8, 32] q) { q = MatMul(x, v) }>(c)
    }"""
    assert keelrt.build(serialized(model), device="cuda").build_info.timed == 2


@pytest.mark.gpu
def test_random_inputs_that_a_model_refuses_cost_only_a_notice():
    model = """lookup (int64[1] i, float[1, 64] x, float[64, 64] w) => (float[1, 64] y) {
        row = Gather(x, i)
        y = MatMul(row, w)
    }"""
    with pytest.warns(keelrt.Notice, match="on random inputs did not finish: .* out of range"):
        assert keelrt.build(serialized(model), device="cuda").build_info.timed == 1


@pytest.mark.gpu
def test_a_node_can_keep_float32_where_half_precision_overflows():
    feed = {"x": np.full((1, 64), 100, np.float32), "w": np.full((64, 64), 100, np.float32)}
    for overrides, expected in (({}, np.inf), ({"prod*": "fp32"}, 640_000)):
        session = keelrt.build(serialized(SQUARE), device="cuda", precision="fp16", level=0, node_precisions=overrides)
        np.testing.assert_array_equal(session.run(None, feed)[0], expected)


@pytest.mark.gpu
def test_a_node_can_keep_float32_among_tf32():
    fine = np.float32(1 + 2**-20)
    feed = {"x": np.full((1, 64), fine), "w": np.eye(64, dtype=np.float32)}
    try:
        session = keelrt.build(
            serialized(SQUARE), device="cuda", precision="tf32", level=0, node_precisions={"product": "fp32"}
        )
    except keelrt.DeviceUnavailable as error:
        pytest.skip(str(error))
    np.testing.assert_array_equal(session.run(None, feed)[0], fine)


@pytest.mark.gpu
def test_progress_rises_and_can_stop_the_timing():
    fractions = []
    whole = keelrt.build(
        serialized(SQUARE), device="cuda", profiles=ROWS, progress=lambda done, _: fractions.append(done)
    )
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1) and len(set(fractions)) > 3
    part = keelrt.build(serialized(SQUARE), device="cuda", profiles=ROWS, progress=lambda done, _: done < 1 / 3)
    assert (whole.build_info.timed, part.build_info.timed) == (3, 1)


def test_what_the_progress_function_raises_ends_the_build(tmp_path):
    with pytest.raises(ZeroDivisionError):
        keelrt.build(serialized(SQUARE), tmp_path / "model.plan", progress=lambda *_: 1 / 0)
    assert not any(tmp_path.iterdir())


def test_the_bar_goes_to_standard_error(capsys):
    keelrt.build(serialized(SQUARE), level=0, progress=True)
    assert "100% done" in capsys.readouterr().err


def test_an_engine_cache_keeps_the_records_and_is_rebuilt_when_damaged(device, tmp_path):
    def build():
        return keelrt.build(
            serialized(SQUARE), device=device.device, profiles=ROWS, engine_cache=tmp_path / "a/b"
        ).build_info

    first, second = build(), build()
    assert (second.records, second.timed) == (first.timed, 0)
    (cached,) = (tmp_path / "a/b").iterdir()
    cached.write_bytes(cached.read_bytes()[:-1])
    with pytest.warns(keelrt.Notice, match="is damaged.*being rebuilt"):
        assert build().timed == first.timed
    assert (
        keelrt.InferenceSession(cached, keelrt.SessionOptions(device=device.device)).build_info.records == first.records
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 6}, "from 0 to 5"),
        ({"workspace_limit": -1}, "cannot be negative"),
        ({"shapes": {"x": (-1, 64)}}, "0 <= min"),
        ({"shapes": {"z": (1, 64)}}, "no such input"),
        ({"node_precisions": {"product": "half"}}, "is unknown"),
        ({"output": "model.onnx"}, "another ending"),
        ({"output": "same", "timing_cache": "same"}, "both"),
    ],
)
def test_bad_options_are_named(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(keelrt.InvalidArgument, match=message):
        keelrt.build(serialized(SQUARE), **{"device": "cpu"} | options)
    assert not any(tmp_path.iterdir())


@pytest.mark.gpu
def test_a_node_keeps_its_precision_in_the_middle_of_a_long_chain():
    g = Graph()
    chain = [g.MatMul(g.input("x", [4, 8]), np.full((8, 8), 100, np.float32))]
    for _ in range(200):
        chain.append(g.Mul(chain[-1], 1.001))
    model, feed = serialized(g.model(chain[-1])), {"x": np.full((4, 8), 100, np.float32)}
    for overrides, wanted in [({}, np.inf), ({f"/{chain[100]}": "fp32"}, 80000 * 1.001**200)]:
        session = keelrt.build(model, device="cuda", precision="fp16", level=0, node_precisions=overrides)
        assert session.run(None, feed)[0].max() == pytest.approx(wanted, rel=1e-4)
