"""A kind of places that the package does not know does all that its own kinds do."""

import numpy as np
import pytest

import geobatch as gb
from geobatch.jobs.features import FeatureJob
from geobatch.places import Places
from geobatch.store import writing
from geobatch.training import Batches, Split
from tests.processes import shard_bytes, shard_times


class Spiral(Places):
    """Points spread evenly over the globe, along a Fibonacci spiral."""

    kind = "spiral"
    count: int

    @property
    def sizes(self):
        return {"spot": self.count}

    def read(self, scratch, names, region):
        spots = np.arange(self.count)[region["spot"]]
        lat = np.degrees(np.arcsin((2 * spots + 1) / self.count - 1))
        return {"lon": spots * 137.507764 % 360 - 180, "lat": lat}


class SpiralJob(FeatureJob):
    kind = "spiral"
    places_type = Spiral
    count: int

    def places(self, workspace):
        return Spiral(count=self.count)


JOB = SpiralJob(count=5000, features=["wrap", "bucket_cross"], block_size="16KiB")


@pytest.fixture
def store(tmp_path):
    JOB.run(tmp_path / "spiral.zarr")
    return tmp_path / "spiral.zarr"


def test_it_runs_and_answers_queries(store):
    ds = gb.open(store)
    np.testing.assert_array_equal(ds.wrap, gb.encoder("wrap").encode(lon=ds.lon, lat=ds.lat))
    assert ds.bucket_cross.equals(JOB.to_xarray().bucket_cross)
    assert ds.geobatch.near(lon=0, lat=-90, k=1).spot.values.tolist() == [0]
    assert ds.geobatch.similar(7, k=1).spot.values.tolist() == [7]
    assert len(ds.geobatch.to_frame()) == 5000


def test_it_resumes(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writing, "commit", None)
        with pytest.raises(TypeError):
            JOB.run(store := tmp_path / "spiral.zarr")
    written = shard_times(store)
    assert JOB.run(store).sizes["spot"] == 5000
    assert shard_times(store) == written


def test_it_verifies_and_repairs(store):
    whole = shard_bytes(store)
    assert gb.verify(store).recomputed == 8
    for key in ("wrap/c/1/0", "lon/c/2"):
        (store / key).unlink()
    assert len(gb.verify(store, repair=True).damaged) == 2
    assert shard_bytes(store) == whole


def test_it_gives_batches(store):
    values, seen = gb.open(store).wrap.values, []
    for part in ("train", "validation", "test"):
        for batch in Batches(store, part=part, split=Split(block_km=2000)):
            np.testing.assert_array_equal(batch["wrap"], values[batch["spot"]])
            seen += batch["spot"].tolist()
    assert sorted(seen) == list(range(5000))
