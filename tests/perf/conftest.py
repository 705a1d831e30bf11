import pytest
from perf_support import BUILD, StandIn


@pytest.fixture(autouse=True)
def program():
    if not (BUILD / "bin/keelrt-perf").exists():
        pytest.skip("this build has no load generator")


@pytest.fixture
def stand_in():
    with StandIn() as server:
        yield server
        server.shutdown()
