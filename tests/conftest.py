import os

import pytest
from hypothesis import settings
from pydantic import ByteSize

from geobatch.cli import main
from tests.servers import http_server, s3, s3_server  # noqa: F401

# Tests run side by side, where PyTorch's threads would spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Seeded, so that a run of the tests repeats; no deadline, because a first call compiles.
settings.register_profile("geobatch", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("geobatch")


@pytest.fixture
def small_blocks():
    """Settings that give a small job many shards of several chunks each."""
    return {"block_size": 2**16, "chunk_size": 2**12}


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Run a job into many shards of several chunks each, and return the store's path."""

    def run(job):
        path = tmp_path_factory.mktemp("built") / "store.zarr"
        sizes = {"block_size": ByteSize(2**17), "chunk_size": ByteSize(2**12)}
        job.model_copy(update=sizes).run(path, progress=False)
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
