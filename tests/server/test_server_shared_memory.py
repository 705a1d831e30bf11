"""System and CUDA shared memory, through tritonclient."""

import base64
import os
import uuid
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from server_support import Server, add_model, data_of, receive, scaled, x_request
from triton_clients import Client, triton

ROW = 100_000  # large enough for a GPU to copy it straight from pinned memory
WIDE = f"wide (float[n, {ROW}] x) => (float[n, {ROW}] y, float[n, {ROW}] z) {{ y = Add(x, x) z = Neg(x) }}"
PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 600000000 }"


@pytest.fixture(scope="module")
def server(device_name, tmp_path_factory):
    repository = add_model(tmp_path_factory.mktemp("repository"), "wide", WIDE)
    add_model(repository, "pairs", scaled(2), PAIRS)
    add_model(repository, "on_cpu", WIDE, "instance_group { kind: KIND_CPU }")
    add_model(repository, "text", "echo (string[n, 1] x) => (string[n, 1] y) { y = Identity(x) }")
    with Server(repository, "--allow-shared-memory", device=device_name) as started:
        yield started


@pytest.fixture
def memory(server):
    block = SharedMemory(f"keelrt-{uuid.uuid4()}", create=True, size=16 * ROW + 64)
    yield block
    server.ok("/v2/systemsharedmemory/unregister", b"")
    block.unlink()


def floats(memory, offset, count):
    return np.frombuffer(bytes(memory.buf[offset : offset + 4 * count]), np.float32)


def place(region, offset, size=12):
    return {"shared_memory_region": region, "shared_memory_offset": offset, "shared_memory_byte_size": size}


def shared_request(source, destination):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 3], "parameters": source}
    return {"inputs": [x], "outputs": [{"name": "y", "parameters": destination}]}


def register(server, memory, name="r"):
    server.ok(f"/v2/systemsharedmemory/region/{name}/register", {"key": memory.name, "byte_size": memory.size})


def test_system_memory(server, protocol, memory):
    x = np.arange(2 * ROW, dtype=np.float32)
    memory.buf[5 : 5 + x.nbytes] = x.tobytes()
    with Client(protocol, server) as client:
        client.raw.register_system_shared_memory("r", f"/{memory.name}", 2 * x.nbytes + 4, offset=1)
        status = client.ask("get_system_shared_memory_status")
        (region,) = status["regions"].values() if protocol == "grpc" else status
        assert (region["name"], int(region["offset"]), int(region["byte_size"])) == ("r", 1, 2 * x.nbytes + 4)
        inputs = [client.shared("x", "r", x.nbytes, 4, [2, ROW])]
        outputs = [client.shared("y", "r", x.nbytes, 4 + x.nbytes), client.module.InferRequestedOutput("z")]
        np.testing.assert_array_equal(client.raw.infer("wide", inputs, outputs=outputs).as_numpy("z").ravel(), -x)
        np.testing.assert_array_equal(floats(memory, 5 + x.nbytes, x.size), 2 * x)
        with pytest.raises(client.Error, match="already registered"):
            client.raw.register_system_shared_memory("r", memory.name, 8)
        client.raw.unregister_system_shared_memory("r")
        with pytest.raises(client.Error, match='"r" is not registered'):
            client.raw.infer("wide", inputs)


def test_strings(server, memory):
    register(server, memory)
    memory.buf[:6] = b"\2\0\0\0hi"
    request = shared_request(place("r", 0, 6), place("r", 8))
    request["inputs"][0] |= {"datatype": "BYTES", "shape": [1, 1]}
    (y,) = server.ok("/v2/models/text/infer", request)["outputs"]
    assert (y["shape"], bytes(memory.buf[8:14])) == ([1, 1], b"\2\0\0\0hi")


def test_nothing_is_touched_outside_a_region(server, memory):
    def registering(**fields):
        return server.error(400, "/v2/systemsharedmemory/region/r/register", {"key": memory.name, **fields})

    assert f"it has {memory.size} bytes" in registering(byte_size=memory.size + 1)
    assert f"it has {memory.size} bytes" in registering(byte_size=8, offset=2**64 - 4)
    assert "No such file" in registering(key=memory.name + "-absent", byte_size=8)
    assert "not the name of a shared memory object" in registering(key=f"../shm/{memory.name}", byte_size=8)
    handle = {"raw_handle": {"b64": base64.encodebytes(bytes(61)).decode()}}  # in lines, as from Triton's C++ client
    assert "61 bytes, but a CUDA IPC handle has 64" in server.error(
        400, "/v2/cudasharedmemory/region/r/register", handle
    )
    register(server, memory)
    for source, message in [
        (place("r", memory.size - 8), "do not fit"),
        (place("r", 2**64 - 4), "do not fit"),
        (place("r", 0, 8), "has 8 bytes, but FP32 of shape [1,3] needs 12"),
        ({"shared_memory_region": "r"}, "needs both"),
    ]:
        assert message in server.error(400, "/v2/models/pairs/infer", shared_request(source, {}))


def test_a_small_output_region_fails_alone(server, memory):
    register(server, memory)
    small = server.enqueue("pairs", shared_request(place("r", 0), place("r", 16, 8)))
    assert server.infer("pairs", x_request()) == [2, 4, 6]
    assert receive(small) == (400, {"error": 'the output "y" has 12 bytes, but its shared_memory_byte_size is 8'})


def test_a_region_that_goes_while_its_request_waits(server, memory):
    memory.buf[:12] = np.float32([4, 5, 6]).tobytes()
    register(server, memory)
    waiting = server.enqueue("pairs", shared_request(place("r", 0), {}))
    server.ok("/v2/systemsharedmemory/region/r/unregister", b"")
    assert (server.infer("pairs", x_request()), data_of(waiting)) == ([2, 4, 6], [8, 10, 12])

    register(server, memory)
    waiting = server.enqueue("pairs", shared_request(place("r", 0), {}))
    os.truncate(f"/dev/shm/{memory.name}", 0)
    assert server.infer("pairs", x_request()) == [2, 4, 6]
    assert "has been shortened" in receive(waiting)[1]["error"]


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["wide", "on_cpu"])
def test_cuda_memory(server, protocol, model):
    if os.environ.get("KEELRT_SIMULATE_GPU") == "1":
        pytest.skip("the simulated GPU has no memory to share")
    pytest.importorskip("cuda.bindings", reason="tritonclient needs cuda-python for this")
    cuda = triton("utils.cuda_shared_memory")
    x = np.arange(2 * ROW, dtype=np.float32).reshape(2, ROW)
    handles = {name: cuda.create_shared_memory_region(name, x.nbytes, 0) for name in ("in", "out")}
    cuda.set_shared_memory_region(handles["in"], [x])
    with Client(protocol, server) as client:
        with pytest.raises(client.Error, match="but the handle's memory has"):
            client.raw.register_cuda_shared_memory("in", cuda.get_raw_handle(handles["in"]), 0, 1 << 40)
        for name, handle in handles.items():
            client.raw.register_cuda_shared_memory(name, cuda.get_raw_handle(handle), 0, x.nbytes)
        status = client.ask("get_cuda_shared_memory_status")
        assert len(status["regions"] if protocol == "grpc" else status) == 2
        outputs = [client.shared("y", "out", x.nbytes), client.module.InferRequestedOutput("z")]
        result = client.raw.infer(model, [client.shared("x", "in", x.nbytes, 0, [2, ROW])], outputs=outputs)
        np.testing.assert_array_equal(result.as_numpy("z"), -x)
        np.testing.assert_array_equal(cuda.get_contents_as_numpy(handles["out"], np.float32, x.shape), 2 * x)
        client.raw.unregister_cuda_shared_memory()
    for handle in handles.values():
        cuda.destroy_shared_memory_region(handle)
