import os

import pytest
from hypothesis import settings

from geobatch.cli import main
from geobatch.store import layout
from tests.servers import http_server, s3, s3_server  # noqa: F401

# Tests run side by side, where PyTorch's threads would spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Seeded, so that a run of the tests repeats; no deadline, because a first call compiles.
settings.register_profile("geobatch", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("geobatch")


@pytest.fixture
def small_blocks(monkeypatch):
    """Give a small job many shards of several chunks each."""
    monkeypatch.setattr(layout, "BLOCK_BYTES", 2**16)
    monkeypatch.setattr(layout, "CHUNK_BYTES", 2**12)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Run a job into many shards of several chunks each, and return the store's path."""

    def run(job):
        path = tmp_path_factory.mktemp("built") / "store.zarr"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(layout, "BLOCK_BYTES", 2**17)
            patch.setattr(layout, "CHUNK_BYTES", 2**12)
            job.run(path, progress=False)
        return path

    return run


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return its status, output and messages."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
