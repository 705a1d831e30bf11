"""The queue and the batcher. A run is held, or the delay is long, so that nothing depends on the machine's speed."""

import os
import re
import signal
import time

import numpy as np
import pytest
from server_support import LOOKUP, PATIENCE, Server, add_model, data_of, receive, scaled, tensor, wait_until, x_request
from triton_clients import Client

FOR_EVER = "max_queue_delay_microseconds: 600000000"
CONFIGS = {
    "eager": "max_batch_size: 4",
    "patient": f"max_batch_size: 4 dynamic_batching {{ {FOR_EVER} }}",
    "preferring": f"max_batch_size: 8 dynamic_batching {{ preferred_batch_size: [2] {FOR_EVER} }}",
    "brief": "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 2000 }",
    "narrow": "dynamic_batching { default_queue_policy { max_queue_size: 2 } }",
    "ranked": f"max_batch_size: 2 dynamic_batching {{ priority_levels: 2 default_priority_level: 2 {FOR_EVER} }}",
    "single": 'max_batch_size: 4 input { name: "ids" dims: -1 } output { name: "found" dims: -1 }',
}


def ids(*rows, **parameters):
    return {"inputs": [tensor("ids", rows, "INT64")], "parameters": parameters}


def start(tmp_path, name, *flags, device="cpu"):
    return Server(add_model(tmp_path / "models", name, LOOKUP, CONFIGS[name]), *flags, switches=tmp_path, device=device)


def closings(server, model):
    return {reason: count for reason, count in server.statistics(model)["batch_close_reasons"].items() if count}


def batch_sizes(server, model):
    return {each["batch_size"]: each["compute_infer"]["count"] for each in server.statistics(model)["batch_stats"]}


def test_requests_that_wait_are_merged_by_shape(tmp_path):
    with start(tmp_path, "eager") as server:
        with server.busy("eager", ids([0])):
            requests = [ids([1, 2]), ids([3]), ids([0, 1], [2, 3]), ids([3, 3]), ids([2, 2])]
            waiting = [server.enqueue("eager", request) for request in requests]
        assert [data_of(each) for each in waiting] == [[11, 12], [13], [10, 11, 12, 13], [13, 13], [12, 12]]
        assert batch_sizes(server, "eager") == {1: 3, 4: 1}
        assert closings(server, "eager") == {"full": 1, "other_shapes": 1, "none_waiting": 2}
        metrics = server.ok("/metrics")
        assert 'keelrt_batches_closed{model="eager",version="1",reason="full"} 1\n' in metrics
        counts = dict(re.findall(r'^nv_inference_(\w+){model="eager",version="1"} (\d+)$', metrics, re.MULTILINE))
        assert (counts["request_success"], counts["count"], counts["exec_count"]) == ("6", "7", "4")


def test_a_bad_request_fails_alone(tmp_path, device_name):
    with Server(add_model(tmp_path, "patient", LOOKUP, CONFIGS["patient"]), device=device_name) as server:
        waiting = [server.enqueue("patient", ids([index])) for index in (1, 99, 2)]
        assert server.infer("patient", ids([3])) == [13]
        assert (data_of(waiting[0]), data_of(waiting[2])) == ([11], [12])
        status, answer = receive(waiting[1])
        assert (status, "Gather" in answer["error"]) == (400, True)
        assert closings(server, "patient") == {"full": 1}


def test_outputs_without_a_batch_axis_are_not_split(tmp_path):
    graph = "places (float[n, 3] x) => (int64[m, 2] y) { at = NonZero(x) y = Transpose(at) }"
    with Server(add_model(tmp_path, "places", graph, f"max_batch_size: 2 dynamic_batching {{ {FOR_EVER} }}")) as server:
        first = server.send("places", x_request([1, 1, 0]))
        assert server.infer("places", x_request([0, 0, 1])) == [0, 2]
        assert data_of(first) == [0, 0, 0, 1]


def test_a_preferred_size_leaves_early(tmp_path):
    with start(tmp_path, "preferring") as server:
        first = server.enqueue("preferring", ids([1]))
        assert (server.infer("preferring", ids([2])), data_of(first)) == ([12], [11])
        assert closings(server, "preferring") == {"preferred_size": 1}


def test_a_rare_shape_holds_up_no_other(tmp_path):
    with start(tmp_path, "patient") as server:
        rare = server.enqueue("patient", ids([1, 2]))
        assert (server.infer("patient", ids([0], [1], [2], [3])), data_of(rare)) == ([10, 11, 12, 13], [11, 12])
        assert closings(server, "patient") == {"other_shapes": 1, "full": 1}


def test_a_request_whose_client_has_gone_does_not_run(tmp_path):
    with start(tmp_path, "brief") as server:

        def is_dropped():
            with server.busy("brief", ids([0])) as running:
                server.enqueue("brief", ids([1])).close()
                time.sleep(0.3)  # the server looks a few times a second; on a slow machine this is tried again
            data_of(running)
            server.infer("brief", ids([2]))
            return 'reason="CANCELED"} 1\n' in server.ok("/metrics")

        wait_until(is_dropped)


def test_a_lone_request_leaves_after_the_delay(tmp_path):
    with start(tmp_path, "brief") as server:
        assert server.infer("brief", ids([2])) == [12]
        assert closings(server, "brief") == {"delay": 1}
        assert server.statistics("brief")["inference_stats"]["queue"]["ns"] >= 2_000_000


def test_a_config_with_inputs_and_outputs_does_not_batch_unasked(tmp_path):
    with start(tmp_path, "single") as server:
        with server.busy("single", ids([0])):
            waiting = [server.enqueue("single", ids([index])) for index in (1, 2)]
        assert [data_of(each) for each in waiting] == [[11], [12]]
        assert closings(server, "single") == {"unbatched": 3}


def test_a_higher_priority_goes_first(tmp_path):
    with start(tmp_path, "ranked") as server:
        usual = server.enqueue("ranked", ids([1]))
        assert server.infer("ranked", ids([2], [3], priority=1)) == [12, 13]
        assert server.waiting() == 1
        assert (server.infer("ranked", ids([0])), data_of(usual)) == ([10], [11])


def test_a_full_queue_and_a_timeout_refuse_while_the_model_is_busy(tmp_path):
    with start(tmp_path, "narrow") as server:
        with server.busy("narrow", ids([0])):
            assert "timed out after 5 ms" in server.error(503, "/v2/models/narrow/infer", ids([1], timeout=5000))
            waiting = [server.enqueue("narrow", ids([index])) for index in (1, 2)]
            assert "is full, with 2 requests" in server.error(503, "/v2/models/narrow/infer", ids([3]))
        assert [data_of(each) for each in waiting] == [[11], [12]]
        assert 'reason="REJECTED"} 2\n' in server.ok("/metrics")


def test_a_late_request_may_be_kept(tmp_path):
    config = "dynamic_batching { default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 1 } }"
    with Server(add_model(tmp_path / "models", "m", LOOKUP, config), switches=tmp_path) as server:
        with server.busy("m", ids([0])):
            late = server.enqueue("m", ids([1]))
        assert data_of(late) == [11]


def test_each_instance_runs_a_batch_of_its_own(tmp_path):
    repository = add_model(tmp_path / "models", "m", scaled(2), "instance_group [{ count: 2 kind: KIND_CPU }]")
    with Server(repository, switches=tmp_path) as server:
        with server.busy("m", x_request()) as first:
            (tmp_path / "held").unlink()
            second = server.send("m", x_request([4, 5, 6]))
            wait_until((tmp_path / "held").exists)
        assert (data_of(first), data_of(second)) == ([2, 4, 6], [8, 10, 12])


@pytest.mark.gpu
def test_instances_on_a_gpu_and_on_the_cpu_share_a_queue(tmp_path):
    groups = "instance_group [{ count: 2 kind: KIND_GPU gpus: [0] }, { kind: KIND_CPU }]"
    repository = add_model(tmp_path / "models", "m", scaled(2), f"max_batch_size: 1 {groups}")
    with Server(repository, switches=tmp_path, device="cuda") as server:
        assert "Instances: 1 on cpu in fp32, 2 on cuda:0 in fp32" in server.log
        with server.busy("m", x_request()):
            # The CPU takes one, and each instance on the GPU two, so all three are at work once one is left over.
            sent = [server.send("m", x_request([k, 0, 0])) for k in range(5)]
            wait_until(lambda: server.waiting() == 1)
        assert [data_of(each)[0] for each in sent] == [0, 2, 4, 6, 8]


def test_a_reload_serves_what_the_old_version_had_accepted(tmp_path):
    repository = add_model(tmp_path, "m", scaled(2), f"dynamic_batching {{ {FOR_EVER} }}")
    with Server(repository, "--model-control-mode", "explicit", "--load-model", "m") as server:
        old = server.enqueue("m", x_request())
        add_model(repository, "m", scaled(3), "", version=2)
        server.ok("/v2/repository/models/m/load", {})
        assert (data_of(old), server.infer("m", x_request())) == ([2, 4, 6], [3, 6, 9])


def test_sigterm_drains(tmp_path):
    with start(tmp_path, "patient") as server, Client("grpc", server) as client:
        answers = []
        client.raw.start_stream(lambda result, error: answers.append(error or result.as_numpy("found").item()))
        with server.busy("patient", ids([0], [0], [0], [0])) as running:
            queued = server.enqueue("patient", ids([1]))
            client.raw.async_stream_infer("patient", client.inputs(ids=np.array([[2]])))
            wait_until(lambda: server.waiting() == 2)
            idle = server.connect()
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.call("/v2/health/ready")[0] == 400)
            assert "shutting down" in server.error(503, "/v2/models/patient/infer", ids([3]))
        assert (data_of(running), data_of(queued)) == ([10] * 4, [11])
        assert server.process.wait(PATIENCE) == 0
        assert wait_until(lambda: answers)[0] == 12
        assert idle.recv(1) == b""


def test_draining_has_a_time_limit(tmp_path):
    with start(tmp_path, "eager", "--exit-timeout-secs", 0.1) as server, server.busy("eager", ids([0])):
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 1
        assert "--exit-timeout-secs" in server.log


def test_a_gpu_error_that_passes_fails_only_its_request(tmp_path):
    with start(tmp_path, "eager") as server:
        (tmp_path / "glitch").touch()
        assert "was planted" in server.error(500, "/v2/models/eager/infer", ids([1]))
        (tmp_path / "glitch").unlink()
        assert server.infer("eager", ids([1])) == [11]


@pytest.mark.parametrize(("device", "switch"), [("cpu", "fault"), pytest.param("cuda", "stray", marks=pytest.mark.gpu)])
def test_a_fatal_gpu_fault_reports_not_ready_and_exits(tmp_path, device, switch):
    if device == "cuda" and os.environ.get("KEELRT_SIMULATE_GPU") == "1":
        pytest.skip("the simulated GPU does not fail for good")
    with start(tmp_path, "eager", device=device) as server:
        (tmp_path / switch).touch()
        with server.connect() as connection:
            # Sent together, so that the probe is answered however slow this process is.
            body = b'{"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1, 1], "data": [0]}]}'
            infer = b"POST /v2/models/eager/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            connection.sendall(infer + b"GET /v2/health/ready HTTP/1.1\r\nConnection: close\r\n\r\n")
            answers = connection.makefile().read()
        assert re.findall(r"HTTP/1.1 (\d+)", answers) == ["500", "400"]
        assert "not ready: the GPU has failed" in answers
        assert server.process.wait(PATIENCE) == 1
        assert "an illegal memory access" in server.log


@pytest.mark.parametrize("source", ["zero_data: true", "random_data: true", 'input_data_file: "sample"'])
def test_warm_up_comes_before_ready(tmp_path, source):
    config = f'model_warmup {{ batch_size: 2 inputs {{ key: "x" value {{ data_type: TYPE_FP32 dims: 3 {source} }} }} }}'
    repository = add_model(tmp_path / "models", "m", scaled(2), config)
    (repository / "m/warmup").mkdir()
    (repository / "m/warmup/sample").write_bytes(bytes(12))
    (tmp_path / "hold").touch()
    with Server(repository, switches=tmp_path, waits=False) as server:
        wait_until((tmp_path / "held").exists)
        statuses = [server.call(f"/v2/{path}")[0] for path in ("health/live", "health/ready", "models/m/ready")]
        state = server.index()["m"]["state"]
        (tmp_path / "hold").unlink()
        assert (statuses, state) == ([200, 400, 400], "LOADING")
        wait_until(lambda: server.call("/v2/health/ready")[0] == 200)
        assert server.statistics("m")["execution_count"] == 0
