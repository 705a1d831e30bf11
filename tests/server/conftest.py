import pytest
from server_support import BUILD


def pytest_runtest_setup():
    if not (BUILD / "bin/keelrt-server").exists() and "KEELRT_SERVER:BOOL=OFF" in cmake_cache():
        pytest.skip("this build has no server")


def cmake_cache():
    path = BUILD / "CMakeCache.txt"
    return path.read_text() if path.exists() else ""


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device_name(request):
    return request.param


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "modèles à servir").mkdir()
    return tmp_path / "modèles à servir"
