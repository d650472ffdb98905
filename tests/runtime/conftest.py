import pytest

from geobatch.encoders.base import registry
from geobatch.io import clients
from geobatch.runtime import heartbeat
from tests.runtime.clusters import Gate, contents, running_cluster


@pytest.fixture(autouse=True)
def like_the_workers(monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(clients, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """Two workers, for the tests that leave them alive."""
    with running_cluster(tmp_path_factory.mktemp("cluster"), workers=2) as cluster:
        yield cluster


@pytest.fixture
def client(shared_cluster):
    with shared_cluster.client(workers=2) as client:
        yield client


@pytest.fixture
def cluster(tmp_path):
    """A scheduler with no workers yet, for one test alone."""
    with running_cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    (gate.folder / "shut").unlink(missing_ok=True)
    del registry["gated"]


@pytest.fixture
def clean(gate, tmp_path, like_the_workers):
    """What an untroubled local run of the gate's job leaves."""
    gate.job.run(tmp_path / "clean.zarr", workers=2, progress=False)
    return contents(tmp_path / "clean.zarr")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"
