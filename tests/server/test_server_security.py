"""What is closed by default, TLS, and the token."""

import contextlib
import http.client
import ssl
import subprocess
import sys

import numpy as np
import pytest
from server_support import FREE_PORTS, Server, add_model, decoded, refusal, scaled, x_request
from triton_clients import Client

psutil = pytest.importorskip("psutil")

X = np.ones((1, 3), np.float32)
BEARER = {"authorization": "Bearer s3cret"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return add_model(tmp_path_factory.mktemp("repository"), "m", scaled(2))


def make_certificate(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", *kind, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    return certificate, key


@pytest.fixture(scope="module")
def guarded(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    certificate, key = make_certificate(folder, "server")
    (folder / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    with Server(models, "--tls-cert", certificate, "--tls-key", key, "--token-file", folder / "token") as server:
        server.certificate = str(certificate)
        yield server


def test_the_defaults_are_closed(models):
    with Server(models) as server:
        listening = [each for each in psutil.Process(server.process.pid).net_connections() if each.status == "LISTEN"]
        assert [each.laddr.ip.removeprefix("::ffff:") for each in listening] == ["127.0.0.1"] * 3
        for action in ("load", "unload"):
            assert "--model-control-mode explicit" in server.error(403, f"/v2/repository/models/m/{action}", {})
        for kind in ("system", "cuda"):
            assert "--allow-shared-memory" in server.error(403, f"/v2/{kind}sharedmemory/region/r/register", {})
            server.ok(f"/v2/{kind}sharedmemory/unregister", b"")  # perf_analyzer needs this
        assert "web page" in server.error(403, "/v2/repository/index", {}, {"Origin": "null"})


def test_a_port_that_is_taken(models):
    with Server(models) as server:
        for name, address in (("http", server.http), ("grpc", server.grpc)):
            ports = {"--http-port": 0, "--grpc-port": 0, "--metrics-port": 0, f"--{name}-port": address.split(":")[1]}
            message = refusal(models, "--device", "cpu", *(word for pair in ports.items() for word in pair))
            assert f"cannot listen for {name} on {address}" in message.lower()


def test_tls_and_the_token(guarded, protocol):
    trusted = ssl.create_default_context(cafile=guarded.certificate)
    if protocol == "grpc":
        options = {"root_certificates": guarded.certificate}
    else:
        options = {
            "ssl_context_factory": lambda **_: sys.modules["gevent.ssl"].create_default_context(
                cafile=guarded.certificate
            )
        }
    with Client(protocol, guarded, ssl=True, **options) as client:
        assert client.raw.is_server_live() and client.raw.is_server_ready()
        assert client.raw.infer("m", client.inputs(x=X), headers=dict(BEARER)).as_numpy("y").tolist() == [[2, 2, 2]]
        with pytest.raises(client.Error, match="Authorization: Bearer"):
            client.raw.get_model_metadata("m")
        for wrong in ("s3creT", "s3cre", "s3cret2"):
            with pytest.raises(client.Error, match="token is wrong"):
                client.raw.infer("m", client.inputs(x=X), headers={"authorization": f"Bearer {wrong}"})
    for path, headers, status in [("/metrics", {}, 401), ("/metrics", BEARER, 200), ("/v2/models/m", BEARER, 404)]:
        with contextlib.closing(http.client.HTTPSConnection(guarded.metrics, context=trusted)) as connection:
            connection.request("GET", path, headers=headers)
            assert decoded(connection.getresponse())[0] == status


def test_a_server_with_tls_speaks_nothing_else(guarded):
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        guarded.call("/v2/health/live")
    with Client("grpc", guarded) as client, pytest.raises(client.Error):
        client.raw.is_server_live()


def test_a_token_from_the_environment(models):
    with Server(models, env={"KEELRT_TOKEN": "s3cret"}) as server:
        assert "Bearer" in server.error(401, "/v2/models/m/infer", x_request())
        server.ok("/v2/models/m/infer", x_request(), BEARER)


def test_bad_secrets_stop_the_start(models, tmp_path):
    (certificate, key), (_, other_key) = make_certificate(tmp_path, "a"), make_certificate(tmp_path, "b")
    (tmp_path / "empty").write_text("\n")
    start = [models, *FREE_PORTS, "--device", "cpu"]
    assert "must hold one token" in refusal(*start, "--token-file", tmp_path / "empty")
    assert "not the certificate's key" in refusal(*start, "--tls-cert", certificate, "--tls-key", other_key)
    assert "not a certificate" in refusal(*start, "--tls-cert", key, "--tls-key", key)
    assert "requires --tls-key" in refusal(*start, "--tls-cert", certificate, status=2)
