"""The devices that real models are tested on, and what their tests share."""

import numpy as np
import pytest
from checking import Setting, assert_close, load_oracle
from feeds import FEEDS
from sources import published


def on_gpu(precision):
    return pytest.param(Setting("cuda", precision), id=f"cuda-{precision}", marks=pytest.mark.gpu)


CPU = pytest.param(Setting("cpu"), id="cpu")
each_device = pytest.mark.parametrize("device", [CPU, on_gpu("fp32")])
each_setting = pytest.mark.parametrize("setting", [CPU, on_gpu("fp32"), on_gpu("fp16")])


def error(got, wanted):
    """Relative L2."""
    return np.linalg.norm(np.float64(got) - wanted) / np.linalg.norm(np.float64(wanted))


def agree(setting, model, feeds):
    """As Setting.check, with one run for each feed and the first again. It prints the errors, which `-rP` shows."""
    session, oracle = setting.load(model), load_oracle(model)
    cases = [(feed, oracle.run(None, feed)) for feed in feeds]
    for feed, expected in [*cases, cases[0]]:
        shapes = [value.shape for value in feed.values()][:4]
        outputs = session.run(None, feed)
        for output, got, wanted in zip(oracle.get_outputs(), outputs, expected, strict=True):
            assert_close(got, wanted, setting.limit, what=f"{output.name} at {shapes}")
        print(f"error {max(map(error, outputs, expected)):.1e} at {shapes}")
    return session


def assert_as_accurate(device, model):
    """Two right runs of a quantised model round differently, so each is judged by its distance from the float model."""
    exact, session, peer = load_oracle(published("minilm")), device.load(model), load_oracle(model)
    for feed in FEEDS["minilm"]():
        ours, theirs = (error(each.run(None, feed)[0], exact.run(None, feed)[0]) for each in (session, peer))
        print(f"error {ours:.2e}, ONNX Runtime's {theirs:.2e}, at {feed['input_ids'].shape}")
        assert ours <= 1.2 * theirs
