"""What sessions on the CPU cost their process: threads, their wake-ups, and memory."""

import sys

import pytest
from python_support import run_program

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts these events")

PREAMBLE = """
        import psutil, keelrt
        SMALL, LARGE = dict(x=X, n=np.array(5)), dict(x=np.tile(X, (200_000, 1)), n=np.array(5))
        process = psutil.Process()
        def session(threads=0):
            return keelrt.InferenceSession(MODEL, keelrt.SessionOptions(device="cpu", intra_op_num_threads=threads))
        def threads():
            return {thread.id for thread in process.threads()}
        def private_kib():
            memory = process.memory_info()
            # On Windows `vms` is the private memory too, and Wine leaves `private` undefined.
            return (memory.vms if psutil.WINDOWS else memory.rss - memory.shared) >> 10
"""


def test_the_default_follows_the_affinity_mask():
    program = """
        process.cpu_affinity(process.cpu_affinity()[:1])
        before = threads()
        confined = session()
        confined.run(None, LARGE)
        print(confined.info.device_name.split(", ")[-1], threads() == before)
    """
    assert run_program(PREAMBLE + program) == "1 thread True"


def test_sessions_share_one_pool():
    program = """
        process.cpu_affinity(process.cpu_affinity()[:2])
        before = threads()
        sessions = [session(3) for _ in range(6)]
        for each in sessions:
            each.run(None, LARGE)
        print(len(threads() - before))
    """
    assert run_program(PREAMBLE + program) == "2"


@only_on_linux
def test_idle_workers_sleep_and_only_large_runs_wake_them():
    program = """
        import time
        before = threads()
        model = session(2)
        (worker,) = map(psutil.Process, threads() - before)
        def sleeps():
            # A worker that has only just been woken may not show as running yet.
            time.sleep(0.05)
            while worker.status() != psutil.STATUS_SLEEPING:
                time.sleep(0.01)
            return worker.num_ctx_switches().voluntary
        model.run(None, LARGE)
        at_first = sleeps()
        for _ in range(1000):
            model.run(None, SMALL)
        after_small = sleeps()
        model.run(None, LARGE)
        print(after_small == at_first, sleeps() > after_small)
    """
    assert run_program(PREAMBLE + program) == "True True"


def test_calls_do_not_grow_memory():
    program = """
        model = session()
        def kib_after(calls):
            for _ in range(calls):
                model.run(None, SMALL)
            return private_kib()
        # A heap may grow once by a step, as Wine's does, but a leak shows in both rounds.
        print(np.diff([kib_after(calls) for calls in (1000, 100_000, 100_000)]).min())
    """
    assert int(run_program(PREAMBLE + program)) < 400  # a leak of 8 bytes a call would be twice this


@only_on_linux
def test_large_outputs_reuse_only_memory_that_was_released():
    program = """
        import resource
        model, x = session(1), np.tile(X, (20_000, 1))
        def square(factor):
            return model.run(["square"], dict(x=x * factor, n=np.array(5)))[0]
        kept = [square(factor) for factor in (1, 2, 3)]
        del kept[1]
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for rows in range(19_900, 20_000):
            model.run(["square"], dict(x=x[:rows], n=np.array(5)))
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        kept.append(square(4))
        del model
        print([int(each[-1, -1]) for each in kept], faults < 100 * x.nbytes / 4096 / 4)
    """
    assert run_program(PREAMBLE + program) == "[25, 225, 400] True"


def test_layers_that_share_weights_hold_one_copy():
    program = """
        import onnx
        nodes = " ".join(f"p{i} = MatMul(x{i}, {'wv'[i % 2]}) x{i + 1} = Relu(p{i})" for i in range(24))
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["" : 17]> g (float[1, 1024] x0) => (float[1, 1024] x24) {{ {nodes} }}'
        )
        w = np.eye(1024, dtype=np.float32)
        v = w.copy()
        v[0, 0] = 2  # so that they differ only where no sample looks
        model.graph.initializer.extend([onnx.numpy_helper.from_array(w, "w"), onnx.numpy_helper.from_array(v, "v")])
        before = private_kib()
        layers = keelrt.InferenceSession(model.SerializeToString(), keelrt.SessionOptions(device="cpu"))
        print(*layers.run(None, dict(x0=np.ones((1, 1024), np.float32)))[0][0, :2])
        print(private_kib() - before < 48 << 10)  # half of a copy for each layer
    """
    assert run_program(PREAMBLE + program).split() == ["4096.0", "1.0", "True"]
