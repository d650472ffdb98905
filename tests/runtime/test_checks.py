"""A worker that cannot do the job is an error before it does any, even if it joins late."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import geobatch as gb
from geobatch.errors import ResourceError
from geobatch.runtime.watching import RunError
from tests.processes import wait_until
from tests.runtime.clusters import halts, running_cluster

pytestmark = pytest.mark.slow

# Stands for another host: below one folder, the worker has a disk of its own.
OWN_DISK = """
from pathlib import Path
from geobatch.io.local import LocalLocation
from geobatch.runtime import checks
checks._NETWORK_DISK_SECONDS = 0
LocalLocation.path = property(lambda self: Path(self.url.replace("/unshared/", "/its-own/")))
"""
JOB = gb.GridJob(resolution=2, features="wrap")


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker("--memory-limit", "2GB", "--nthreads", 40, setup=OWN_DISK)
        with cluster.client(workers=1) as client:
            yield client


@pytest.mark.parametrize("start", ["run", "submit"])
def test_an_output_that_is_not_shared(stranger, tmp_path, start):
    with pytest.raises(ResourceError, match=r"does not see the same .*out.zarr.*Use a URL"):
        getattr(JOB, start)(tmp_path / "unshared" / "out.zarr", client=stranger)
    assert not list(tmp_path.glob("*/*"))


def test_a_copy_of_the_output_on_the_workers_disk_is_not_the_output(stranger, gate, tmp_path):
    gate.breaks()
    with pytest.raises(ZeroDivisionError):
        gate.job.run(out := tmp_path / "unshared" / "out.zarr", workers=1)
    shutil.copytree(out.parent, tmp_path / "its-own")
    with pytest.raises(ResourceError, match="does not see the same"):
        gate.job.run(out, client=stranger)


@pytest.mark.parametrize(("there", "fault"), [(None, "is not there"), ("1,2\n3,4", "another size")])
def test_an_input_that_is_not_shared(stranger, tmp_path, out, there, fault):
    for disk, rows in {"unshared": "1,2", "its-own": there}.items():
        (tmp_path / disk).mkdir()
        if rows:
            (tmp_path / disk / "points.csv").write_text(f"lon,lat\n{rows}\n")
    with pytest.raises(ResourceError, match=rf"points\.csv .*{fault}"):
        gb.TableJob(tmp_path / "unshared/points.csv", features="wrap").run(out, client=stranger)
    assert not out.exists()


def test_too_little_memory_for_each_thread(stranger, out):
    with pytest.raises(ResourceError, match=r"for 40 threads\. Use fewer threads"):
        JOB.run(out, client=stranger)
    assert not out.exists()


def test_a_worker_without_credentials(stranger, s3):
    with pytest.raises(ResourceError, match=r"cannot run this job\. No credentials were found"):
        JOB.submit(f"{s3.url}/out.zarr", client=stranger)
    assert not s3.contents()


def test_a_missing_extra(stranger, out, monkeypatch):
    class Needy(gb.Encoder):
        feature_names = property(lambda self: ["x"])

        def _fill(self, out, *, lon, lat):
            gb.errors.import_extra("absent_package", extra="absent")

    Needy.name = "needy"
    monkeypatch.setitem(gb.encoders.base.registry, "needy", Needy)
    with pytest.raises(ResourceError, match=r"cannot run this job.*pip install '\.\[absent\]'"):
        gb.GridJob(resolution=2, features=Needy()).submit(out, client=stranger)
    assert not out.exists()


LATECOMERS = {
    "does not see the same": ([], OWN_DISK),
    r"has geobatch 0\.0\.1 on Python 3\.\d+, but": (
        [],
        "from geobatch.runtime import bundles as b; b.__version__ = '0.0.1'",
    ),
    "lacks the package geobatch": (
        [],
        "import sys; sys.modules['geobatch.runtime.bundles'] = None",
    ),
    "Use fewer threads": (["--memory-limit", "2GB", "--nthreads", 40], ""),
}


def test_a_worker_that_joins_late_is_checked_too(cluster, gate, tmp_path):
    with cluster.client() as client, ThreadPoolExecutor() as pool:
        for number, (message, (options, setup)) in enumerate(LATECOMERS.items()):
            gate.shut()
            out = tmp_path / "unshared" / f"{number}.zarr"
            running = pool.submit(gate.job.run, out, client=client, progress=False)
            worker = cluster.add_worker(*options, setup=setup)
            if options:
                wait_until(lambda: halts(client))
                gate.open()
            with pytest.raises(ResourceError, match=message):
                running.result(60)
            worker.kill()
            wait_until(lambda: not client.nthreads())
    assert not (tmp_path / "its-own").exists()


def test_a_driver_that_lands_on_an_unfit_worker_tells_its_client(cluster, tmp_path):
    with cluster.client() as client:
        run = JOB.submit(tmp_path / "unshared" / "out.zarr", client=client)
        cluster.add_worker(setup=OWN_DISK)
        with pytest.raises(RunError, match="does not see the same"):
            run.wait(60)
    assert not (tmp_path / "its-own").exists()
