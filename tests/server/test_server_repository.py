"""The repository's layout and config.pbtxt, good and bad."""

import re
import shutil
import subprocess
from urllib.parse import quote

import pytest
from server_support import BUILD, FREE_PORTS, LOOKUP, Server, add_model, refusal, scaled, tensor, wait_until, x_request

TYPICAL = """# Exported for the café's catalogue
platform: "onnxruntime_onnx"
max_batch_size: 8  # enough
input [
  {
    name: 'x'
    data_type: TYPE_FP32
    dims: [ 3 ]
  }
]
output: [ { name: "y", data_type: TYPE_FP32; dims: 3 } ]
dynamic_batching { }
instance_group [ { count: 1, kind: KIND_CPU } ]
optimization { graph { level: 1 } cuda { graphs: true } }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
"""
SAVED = {
    "plain": TYPICAL,
    "with a mark": "\ufeff" + TYPICAL,
    "windows é": "\ufeff" + TYPICAL.replace("\n", "\r\n"),
    "old_mac": TYPICAL.replace("\n", "\r"),
    "tabs": TYPICAL.replace("  ", "\t").rstrip(),
    "latin1": TYPICAL.encode("latin1"),
    "utf16": TYPICAL.encode("utf-16"),
}
WARM_UP = 'model_warmup {{ name: "w" inputs {{ key: "x" value {{ data_type: TYPE_FP32 {} }} }} }}'
BAD = {
    "typo": ("max_batch_size: 8\r\n\r\nmax_batchsize: 3", r'line 3, column \d+: .*no field named "max_batchsize"'),
    "unclosed": ('input [\n{ name: "x" }\n', r"line 3, column 1: Expected"),
    "type_name": ('input {\nname: "x" data_type: FP32 }', r'line 2, .*Unknown enumeration value of "FP32"'),
    "named": ('name: "other"', 'has the name "other", but its folder is "named"'),
    "ensemble": ('platform: "ensemble" ensemble_scheduling { step { model_name: "a" } }', "ensemble_scheduling"),
    "sequence": ("sequence_batching { oldest { max_candidate_sequences: 4 } }", "sequence_batching"),
    "python": ('backend: "python"', 'the backend "python"'),
    "torch": ('platform: "pytorch_libtorch"', 'the platform "pytorch_libtorch"'),
    "input_name": ('input { name: "z" dims: 3 }', """lists the input "z", but the model's are x"""),
    "input_type": ('input { name: "x" data_type: TYPE_INT8 dims: 3 }', "as TYPE_INT8, but the model has TYPE_FP32"),
    "input_dims": ('input { name: "x" dims: 4 }', r"\[-1,4\] with its batch axis, but the model has \[-1,3\]"),
    "twice": ('output { name: "y" dims: 3 } output { name: "y" dims: 3 }', 'lists "y" twice'),
    "reshape": ('input { name: "x" dims: 4 reshape { shape: 3 } }', "another number of elements"),
    "preferred": ("dynamic_batching { preferred_batch_size: 9 }", "preferred_batch_size 9 is not from 1"),
    "version": ("version_policy { specific { versions: 7 } }", "asks for version 7, but the folder has only 1"),
    "gpu": ("instance_group { kind: KIND_GPU }", "asks for KIND_GPU, but the server was started with --device cpu"),
    "count": ("instance_group { count: 100000 }", "must be from 1 to 64"),
    "precision": ('parameters { key: "precision" value { string_value: "fp7" } }', 'precision "fp7" is unknown'),
    "warm_shape": (WARM_UP.format("dims: 4 zero_data: true"), r'warm-up "w" failed: .*shape \[1,4\]'),
    "up_file": ('default_model_filename: "../../plain/1/model.onnx"', "leads out of the model's folder"),
    "up_labels": ('output { name: "y" dims: 3 label_filename: "../plain/config.pbtxt" }', "leads out"),
    "up_warm": (WARM_UP.format('dims: 3 input_data_file: "../../plain/config.pbtxt"'), "leads out"),
}
EXPLICIT = ["--model-control-mode", "explicit"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("base")
    repository = base / "dépôt des modèles"
    for name, config in {**SAVED, **{name: config for name, (config, _) in BAD.items()}}.items():
        add_model(repository, name, scaled(2), config)
    add_model(repository, "cased", scaled(2))
    (repository / "cased/1/model.onnx").rename(repository / "cased/1/Model.ONNX")
    (repository / "cased/Config.pbtxt").write_text(TYPICAL)
    add_model(repository, "damaged", scaled(2))
    (repository / "damaged/1/model.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    (repository / "unversioned/01").mkdir(parents=True)
    (repository / "script/1").mkdir(parents=True)
    (repository / "script/1/model.py").touch()
    (repository / "linked").symlink_to(add_model(base / "elsewhere", "m", scaled(5)) / "m")
    add_model(repository, "fixed", "fixed (float[2] x, float k) => (float[2] y) { y = Mul(x, k) }")
    add_model(repository, "no_batch", "fixed (float[1, 3] x) => (float[1, 3] y) { y = Neg(x) }", "max_batch_size: 2")
    add_model(repository, "vector", "vector (float[n] x) => (float[n] y) { y = Neg(x) }")
    add_model(
        repository,
        "timed",
        "timed (float[t, 1] x) => (float[t, 1] y) { y = Softmax<axis = 0>(x) }",
        "max_batch_size: 0",
    )
    add_model(repository, "whole", scaled(2), 'input { name: "x" dims: [-1, 3] }')
    add_model(repository, "reshaped", LOOKUP, 'input { name: "ids" dims: [1, -1] reshape { shape: -1 } }')
    with Server("--model-repository", repository, *EXPLICIT, "--load-model", "*") as started:
        yield started


@pytest.mark.parametrize("name", [*SAVED, "cased"])
def test_a_config_as_people_save_it(server, name):
    config = server.ok(f"/v2/models/{quote(name)}/config")
    assert (config["name"], config["max_batch_size"], config["input"][0]["dims"]) == (name, 8, [3])
    assert config["parameters"] == {"intra_op_thread_count": {"string_value": "1"}}
    assert server.infer(quote(name), x_request()) == [2, 4, 6]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, message) for name, (_, message) in BAD.items()),
        ("damaged", "LFS"),
        ("unversioned", "the layout is unversioned/1/model.onnx"),
        ("script", "model.py is for another back end"),
        ("linked", "outside the repository; start the server with --follow-links"),
        ("no_batch", "no variable first axis; set it to 0"),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_a_bad_model_says_why_and_stops_no_other(server, name, message):
    row = server.index()[name]
    assert row["state"] == "UNAVAILABLE"
    assert re.search(message, row["reason"])
    assert row["reason"] in server.error(404, f"/v2/models/{name}/infer", x_request())
    server.ok("/v2/health/ready")


def test_auto_completion(server):
    def shapes(name):
        return [each["shape"] for each in server.ok(f"/v2/models/{name}")["inputs"]]

    assert [shapes(name) for name in ("fixed", "vector", "whole")] == [[[2], [1]], [[-1, 1]], [[-1, 3]]]
    assert [server.ok(f"/v2/models/{name}/config")["max_batch_size"] for name in ("fixed", "vector", "whole")] == [
        0,
        4,
        0,
    ]
    assert server.infer("fixed", {"inputs": [tensor("k", [3]), tensor("x", [1, 2])]}) == [3, 6]
    (y,) = server.ok("/v2/models/vector/infer", x_request([1], [2]))["outputs"]
    assert (y["shape"], y["data"]) == ([2, 1], [-1, -2])
    assert server.infer("reshaped", {"inputs": [tensor("ids", [[[0, 3]]], "INT64")]}) == [10, 13]


def test_a_written_max_batch_size_of_zero_is_kept(server):
    config = server.ok("/v2/models/timed/config")
    assert (config["max_batch_size"], "dynamic_batching" in config) == (0, False)
    assert server.infer("timed", x_request(*[[0]] * 8)) == [0.125] * 8


@pytest.mark.parametrize("name", ["..", "..%2Felsewhere%2Fm", "plain%2F..%2Fplain", "plain%00", "%FF"])
def test_a_name_resolves_only_inside_the_repository(server, name):
    assert "the repository has no model" in server.error(404, f"/v2/repository/models/{name}/load", {})


def test_links_may_be_allowed(repository, tmp_path):
    (repository / "m").symlink_to(add_model(tmp_path / "elsewhere", "m", scaled(5)) / "m")
    with Server(repository, "--follow-links") as server:
        assert server.infer("m", x_request()) == [5, 10, 15]


def test_a_lone_file_and_an_engine_file(repository, tmp_path, device_name):
    model = shutil.move(add_model(tmp_path, "m", scaled(2)) / "m/1/model.onnx", tmp_path / "double.onnx")
    (repository / "planned/1").mkdir(parents=True)
    shapes = ["--min-shapes", "x:1x3", "--opt-shapes", "x:2x3", "--max-shapes", "x:6x3", "--device", "cpu"]
    subprocess.run(
        [BUILD / "bin/keelrt", "build", model, *shapes, "-o", repository / "planned/1/model.plan"], check=True
    )
    with Server(model, "--model-repository", repository, "--default-max-batch-size", 16, device=device_name) as server:
        assert [server.ok(f"/v2/models/{name}/config")["max_batch_size"] for name in ("double", "planned")] == [16, 6]
        assert server.infer("double", x_request()) == server.infer("planned", x_request()) == [2, 4, 6]
        (group,) = server.ok("/v2/models/double/config")["instance_group"]
        assert group["kind"] == {"cpu": "KIND_CPU", "cuda": "KIND_GPU"}[device_name]


def test_a_failed_reload_keeps_the_old_version(repository):
    with Server(add_model(repository, "m", scaled(2)), *EXPLICIT) as server:
        assert server.index() == {"m": {"name": "m"}}
        server.ok("/v2/repository/models/m/load", b"")
        add_model(repository, "m", scaled(3), "oops", version=2)
        assert "config.pbtxt, line 1" in server.error(400, "/v2/repository/models/m/load", {})
        assert server.infer("m", x_request()) == [2, 4, 6]
        assert "its reload failed" in server.index()["m"]["reason"]


def test_polling_follows_the_folder(repository, tmp_path):
    with Server(repository, "--model-control-mode", "poll", "--repository-poll-secs", 0.01) as server:
        (add_model(tmp_path, "m", scaled(2)) / "m").rename(repository / "m")
        wait_until(lambda: server.call("/v2/models/m/ready")[0] == 200)
        (add_model(tmp_path, "m", scaled(3), version=2) / "m/2").rename(repository / "m/2")
        wait_until(lambda: server.infer("m", x_request()) == [3, 6, 9])
        (repository / "m").rename(tmp_path / "gone")
        wait_until(lambda: server.index() == {})


def test_polling_looks_behind_a_linked_version(repository):
    store = add_model(repository / ".store", "m", scaled(2)) / "m/1"
    (repository / "m").mkdir()
    (repository / "m/1").symlink_to(store)
    (store / "loop").symlink_to(store)
    with Server(repository, "--model-control-mode", "poll", "--repository-poll-secs", 0.01) as server:
        add_model(repository / ".store", "m", scaled(3))
        wait_until(lambda: server.infer("m", x_request()) == [3, 6, 9])


def test_failures_may_count_against_the_server(repository):
    add_model(repository, "bad", scaled(2), "oops")
    assert "no model could be loaded" in refusal(repository, *FREE_PORTS, "--device", "cpu")
    add_model(repository, "good", scaled(2))
    assert "a model could not be loaded" in refusal(repository, *FREE_PORTS, "--device", "cpu", "--exit-on-error")
    with Server(repository, "--strict-readiness") as server:
        assert "a model failed to load" in server.error(400, "/v2/health/ready")
        assert server.infer("good", x_request()) == [2, 4, 6]


def test_mistakes_in_the_flags(repository):
    assert "--model-repository is required" in refusal(status=2)
    assert "does not exist" in refusal(repository / "absent.onnx", status=2)
    assert "not a number from 0 to 65535" in refusal(repository, "--http-port", 70000, status=2)
    assert "its layout is NAME/1/model.onnx" in refusal(repository, *FREE_PORTS, "--device", "cpu")


def test_the_command_says_when_the_server_is_not_built(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").symlink_to(BUILD / "lib")
    done = subprocess.run(
        [shutil.copy(BUILD / "bin/keelrt", tmp_path / "bin"), "serve"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "needs the program" in done.stderr and "keelrt_server" in done.stderr
