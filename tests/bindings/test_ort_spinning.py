"""allow_spinning=0, from Python and from C. A worker that spins uses the CPU between runs."""

import time

import numpy as np
import pytest
from ort_table import Api

import keelrt

ENTRY = "session.intra_op.allow_spinning"
RUNS = 20
FEED = {"x": np.ones((20_000, 2), np.float32), "shift": np.ones(2, np.float32)}


def in_python(_, model, spins):
    options = keelrt.SessionOptions(device="cpu", intra_op_num_threads=2)
    options.add_session_config_entry(ENTRY, str(spins))
    session = keelrt.InferenceSession(model, options)
    return lambda: session.run(None, FEED)


def runner(api, model, options):
    session, feed = api.session(model, options), {name: api.view(array) for name, array in FEED.items()}
    output = api.run(session, feed)
    return lambda: api.run(session, feed, into=output)


def in_c(api, model, spins):
    options = api.options()
    api.call("SetIntraOpNumThreads", options, 2)
    api.call("AddSessionConfigEntry", options, ENTRY, str(spins))
    return runner(api, model, options)


def with_global_threads(api, model, spins):
    threading, options = api.make("CreateThreadingOptions"), api.options()
    api.call("SetGlobalIntraOpNumThreads", threading, 2)
    api.call("SetGlobalSpinControl", threading, spins)
    api.env = api.make("CreateEnvWithGlobalThreadPools", 2, "tests", threading)
    api.call("DisablePerSessionThreads", options)
    return runner(api, model, options)


def seconds_of_workers(run):
    before = time.process_time() - time.thread_time()
    for _ in range(RUNS):
        run()
        time.sleep(1e-3)
    return time.process_time() - time.thread_time() - before


@pytest.mark.alone
@pytest.mark.parametrize("open_session", [in_python, in_c, with_global_threads])
def test_workers_sleep_after_each_run(ort_library, models, open_session):
    spinning, sleeping = (open_session(Api(ort_library), models / "affine.onnx", spins) for spins in (1, 0))
    rounds = [(seconds_of_workers(spinning), seconds_of_workers(sleeping)) for _ in range(5)]
    spun, slept = np.median(rounds, axis=0)
    assert spun > 2 * slept
