"""A run may stop at any moment. Its store stays closed, and the same command finishes it."""

import resource
import signal

import pytest
import xarray as xr
import zarr

import geobatch as gb
from geobatch.errors import StoreError
from geobatch.io.local import LocalLocation
from geobatch.store.metadata import Root
from tests.processes import GEOBATCH, geobatch, shard_bytes, shard_times, started, wait_until

GRID = ["grid", "--resolution", "0.5", "-e", "spherical_harmonics:degrees=6", "-e", "wrap"]

# Blocks small enough that a quick job has hundreds.
MANY_BLOCKS = [*GEOBATCH, *GRID, "--block-size", "256KiB"]


def run_to_the_end(store):
    with started([*MANY_BLOCKS, "-o", store]) as process:
        assert process.wait() == 0, process.stderr.read()


def receipts(store):
    return list(store.glob("_geobatch/*/work/receipts/encode/[0-9]*"))


def assert_closed(store):
    with pytest.raises(StoreError, match="unfinished"):
        gb.open(store)
    for reader in (xr.open_zarr, zarr.open, zarr.open_group):
        with pytest.raises(Exception, match="geobatch_run_is_unfinished"):
            reader(store)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    store = tmp_path_factory.mktemp("clean") / "out.zarr"
    run_to_the_end(store)
    return shard_bytes(store)


@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_as_a_clean_one(tmp_path, clean):
    store = tmp_path / "out.zarr"
    moments = [
        (store / "zarr.json").exists,
        lambda: len(receipts(store)) >= 1,
        lambda: len(receipts(store)) >= 100,
        lambda: len(receipts(store)) >= 200,
    ]
    kept_receipts, kept_shards = {}, {}
    for moment in moments:
        with started([*MANY_BLOCKS, "-o", store]) as process:
            wait_until(moment)
            process.send_signal(signal.SIGKILL)
            assert process.wait() == -signal.SIGKILL
        assert_closed(store)
        with pytest.raises(FileNotFoundError):
            zarr.open_array(store / "wrap", mode="r")
        # A task that ran again would have replaced its receipt.
        now = {file: file.stat().st_mtime_ns for file in receipts(store)}
        assert now.items() >= kept_receipts.items()
        kept_receipts, kept_shards = now, shard_times(store)

    run_to_the_end(store)
    assert shard_times(store).items() >= kept_shards.items()
    assert shard_bytes(store) == clean
    assert not list(store.rglob(".geobatch-*"))
    assert not list(store.glob("_geobatch/*/work"))


@pytest.mark.slow
def test_ctrl_c_says_how_to_resume(tmp_path, clean):
    store = tmp_path / "out.zarr"
    # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
    hear = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started([*MANY_BLOCKS, "-o", store], **hear) as process:
        wait_until(lambda: len(receipts(store)) >= 20)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        message = process.stderr.read()
    assert "run the same job again to resume" in message
    assert "Traceback" not in message
    assert_closed(store)
    run_to_the_end(store)
    assert shard_bytes(store) == clean


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_the_store_resumes(tmp_path):
    def refuse_large_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))

    store = tmp_path / "out.zarr"
    failed = geobatch(*GRID, "-o", store, preexec_fn=refuse_large_files)
    assert failed.returncode == 1
    assert "The disk is full" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert_closed(store)
    with started([*GEOBATCH, *GRID, "-o", store]) as process:
        assert process.wait() == 0
    assert gb.verify(store)


class Fuse:
    """Lets a number of changes to the disk through, and fails all that follow."""

    def __init__(self, monkeypatch):
        self.left = float("inf")
        for name in ("write", "delete", "rename"):
            monkeypatch.setattr(LocalLocation, name, self.guard(getattr(LocalLocation, name)))

    def guard(self, change):
        def guarded(*arguments, **options):
            self.left -= 1
            if self.left < 0:
                raise StoreError("crashed")
            return change(*arguments, **options)

        return guarded


@pytest.mark.parametrize("replacing", [False, True])
def test_a_crash_after_any_single_change_loses_nothing(tmp_path, monkeypatch, replacing):
    old = gb.GridJob(resolution=60, features={"old": "cartesian3d"})
    new = gb.GridJob(resolution=30, features={"new": "wrap"})
    expected = {job.recipe().fingerprint: job.to_xarray().compute() for job in (old, new)}
    fuse = Fuse(monkeypatch)
    for changes in range(100):
        store, fuse.left = tmp_path / str(changes) / "out.zarr", float("inf")
        if replacing:
            old.run(store, workers=1)
        fuse.left = changes
        try:
            new.run(store, workers=1, overwrite=replacing)
            break
        except StoreError:
            fuse.left = float("inf")
        places = (store, store.with_name("out.zarr.geobatch-partial"))
        roots = {place: Root.read(LocalLocation(str(place))) for place in places}
        whole = {place: root for place, root in roots.items() if root and root.finished}
        assert whole or not replacing
        for place, root in whole.items():
            xr.testing.assert_equal(xr.open_zarr(place), expected[root.fingerprint[:32]])

        result = new.run(store, workers=1, overwrite=replacing)
        xr.testing.assert_equal(result, expected[new.recipe().fingerprint])
        assert [path.name for path in store.parent.iterdir()] == ["out.zarr"]
        assert not list(store.glob("_geobatch/*/work"))
    assert 10 < changes < 99
