"""The server starts with the arguments that deploy/ gives it, and answers the probes that are named there."""

import json
import re
from pathlib import Path

import pytest
import yaml
from server_support import Server, add_model, scaled, x_request

DEPLOY = Path(__file__).parents[2] / "deploy"


def on_loopback(arguments, repository):
    """With this test's models, and without the addresses and ports."""
    command, *flags = arguments
    assert command == "serve" and "--address=0.0.0.0" in flags
    kept = [flag for flag in flags if not re.match(r"--(address|\w+-port)=", flag)]
    return [f"--model-repository={repository}" if flag.startswith("--model-repository=") else flag for flag in kept]


@pytest.fixture
def models(repository):
    return add_model(repository, "triple", scaled(3))


def test_the_containers_command(models):
    arguments = json.loads(re.search(r"^CMD (.*)", (DEPLOY / "Containerfile").read_text(), re.MULTILINE)[1])
    with Server(*on_loopback(arguments, models)) as server:
        assert server.infer("triple", x_request()) == [3, 6, 9]


def test_the_serving_runtime(models):
    runtime = next(yaml.safe_load_all((DEPLOY / "kserve.yaml").read_text()))["spec"]
    (container,) = runtime["containers"]
    with Server(*on_loopback(container["args"], models)) as server:
        assert server.infer("triple", x_request()) == [3, 6, 9]
        assert "nv_inference_count" in server.ok(runtime["annotations"]["prometheus.kserve.io/path"])
        ready, live = container["readinessProbe"]["httpGet"], container["livenessProbe"]["tcpSocket"]
        assert server.call(ready["path"])[0] == 200
        assert {f"--http-port={probe['port']}" for probe in (ready, live)} <= set(container["args"])
