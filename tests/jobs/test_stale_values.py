"""A job never passes old values off as new, and an unchanged one still resumes."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import geobatch as gb
from geobatch.digests import code_digest
from geobatch.encoders.base import registry
from geobatch.errors import DamagedStoreError, StoreError
from geobatch.store import writing
from tests import servers
from tests.processes import shard_times

CELL = """
import functools, threading, numba, numpy as np, geobatch as gb
LOCK, TABLE, NAMES = threading.Lock(), np.array([0.0, 0.0]), {"a", "b", "c"}
SETTINGS = {"offset": 1}

@numba.njit
def kernel(lat):
    return lat * 0

class Helper:
    def __init__(self):
        self.gain = 1.0
HELPER = Helper()

class Base(gb.Encoder):
    @functools.cached_property
    def shift(self):
        return 0 + 0.0

class Mine(Base):
    name = "mine"

    @property
    def feature_names(self):
        return ["f"]

    def _fill(self, out, /, *, lon, lat):
        with LOCK:
            sums = [value for value in TABLE if "a" in NAMES]
            out[:, 0] = (SETTINGS["offset"] + kernel(lat) + sum(sums) + self.shift) * HELPER.gain
"""
EDITS = [
    ('"offset": 1', '"offset": 2'),
    ("[0.0, 0.0]", "[0.0, 1.0]"),
    ("lat * 0", "lat * 0 + 1"),
    ("gain = 1.0", "gain = 2.0"),
    ("0 + 0.0", "1 + 0.0"),
    ("* HELPER.gain", "* HELPER.gain * 2"),
]


@pytest.fixture
def notebook():
    def run_cell(*edit):
        exec(CELL.replace(*edit) if edit else CELL, names := {"__name__": "__main__"})
        return names["Mine"]

    yield run_cell
    registry.pop("mine", None)


def grid(kind):
    return gb.GridJob(resolution=90, features={"e": kind()})


@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_of_a_class_or_of_what_it_uses_shows(notebook, edit):
    assert code_digest(notebook(*edit)) != code_digest(notebook())


def test_the_digest_is_the_same_in_another_process_and_after_use(notebook):
    kind = notebook("class Helper", "# a comment\n\nclass Helper")
    kind().encode(lon=[1], lat=[2])
    script = f"{CELL}\nfrom geobatch.digests import code_digest\nprint(code_digest(Mine))"
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert other.stdout.strip() == code_digest(kind), other.stderr


def test_an_edited_class_outdates_its_store(notebook, tmp_path):
    grid(notebook()).run(store := tmp_path / "out.zarr")
    before = shard_times(store)
    grid(notebook()).run(store)
    assert shard_times(store) == before

    edited = notebook(*EDITS[0])
    with pytest.raises(StoreError, match=r"outdated.*code of the encoder mine"):
        grid(edited).run(store)
    verdict = gb.verify(store)
    assert (verdict.damaged, "mine" in verdict.outdated) == ({}, True)
    (store / "e/c/0/0/0").unlink()
    with pytest.raises(DamagedStoreError, match="outdated"):
        gb.verify(store, repair=True)
    assert (grid(edited).run(store, overwrite=True).e == 2).all()


def interrupted(job, store, monkeypatch, **options):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(writing, "commit", interrupt)
        job.run(store, **options)


def test_a_run_is_redone_if_its_class_was_edited_meanwhile(notebook, tmp_path, monkeypatch):
    interrupted(grid(notebook()), store := tmp_path / "out.zarr", monkeypatch)
    assert (grid(notebook(*EDITS[0])).run(store).e == 2).all()


@pytest.mark.parametrize("remote", [False, True])
def test_overwrite_recomputes_a_job_that_looks_the_same(tmp_path, request, remote):
    store = f"{request.getfixturevalue('s3').url if remote else tmp_path}/out.zarr"
    source, opened = tmp_path / "a.csv", []
    for lon in (1, 7, 9):
        source.write_text(f"lon,lat\n{lon},2\n")
        os.utime(source, (1e9, 1e9))
        opened.append(gb.TableJob(source, features="direct").run(store, overwrite=True))
        assert opened[-1].lon.values.tolist() == [lon]
    assert len({dataset.direct.data.name for dataset in opened}) == 3
    if not remote:
        with pytest.raises(StoreError, match="replaced or removed"):
            opened[0].direct.load()


def test_an_interrupted_rebuild_resumes(tmp_path, monkeypatch):
    job = gb.GridJob(resolution=30, features="wrap")
    job.run(store := tmp_path / "out.zarr")
    before = shard_times(store)
    interrupted(job, store, monkeypatch, overwrite=True)
    assert shard_times(store) == before
    rebuilt = shard_times(tmp_path / "out.zarr.geobatch-partial")
    job.run(store, overwrite=True)
    assert shard_times(store) == rebuilt != before


@pytest.mark.parametrize("ranges", [True, False])
def test_a_url_with_no_etag_or_date_is_known_by_its_content(
    http_server, tmp_path, monkeypatch, ranges
):
    send = servers._Files.send_header
    monkeypatch.setattr(
        servers._Files,
        "send_header",
        lambda self, name, value: name == "Last-Modified" or send(self, name, value),
    )
    http_server.ranges = ranges
    job = gb.TableJob(f"{http_server.url}/a.csv", features="direct")
    (tmp_path / "a.csv").write_text("lon,lat\n1,2\n")
    job.run(store := tmp_path / "first.zarr")
    before = shard_times(store)
    job.run(store)
    assert shard_times(store) == before

    (tmp_path / "a.csv").write_text("lon,lat\n7,8\n")
    assert job.run(tmp_path / "second.zarr").lon.values.tolist() == [7]
    with pytest.raises(StoreError, match=r"a\.csv has changed"):
        job.run(store)


def test_the_summary_gives_each_features_missing_share(tmp_path, cli, small_blocks):
    import geopandas
    import shapely

    layer = geopandas.GeoDataFrame({"v": [7]}, geometry=[shapely.box(0, 40, 10, 50)], crs=4326)
    layer.to_file(regions := tmp_path / "regions.gpkg")
    lookup = gb.encoder("region_lookup", path=regions, columns="v")
    features = {"region": lookup, "w": "wrap", "cell": "bucket_cross"}
    lat = np.r_[np.nan, np.full(2999, 45.0), np.full(1000, 60.0)]
    frame = pd.DataFrame({"lon": np.linspace(1, 9, 4000), "lat": lat})
    gb.TableJob(frame, features=features, **small_blocks).run(store := tmp_path / "table.zarr")
    summary = cli("info", store)[1]
    assert "missing in region: 1,001 of 4,000 (25.0%)" in summary
    assert "missing in w: 1 of 4,000" in summary
    assert "missing in cell: 1 of 4,000" in summary

    with pytest.warns(UserWarning, match="Every value of region is missing"):
        gb.TableJob(frame, lon="lat", lat="lon", features=features).run(tmp_path / "swapped.zarr")

    job = gb.GridJob(
        resolution=1, features="wrap", mask=shapely.box(0.2, 0.2, 9.8, 9.8), **small_blocks
    )
    job.run(store := tmp_path / "grid.zarr")
    assert "missing in wrap: 64,700 of 64,800 (99.8%)" in cli("info", store)[1]


MODEL_CELL = """
import torch, geobatch as gb
from scipy.spatial import KDTree
MODEL, TREE = torch.nn.Linear(1, 1, bias=False), KDTree([[0, 0]])
torch.nn.init.constant_(MODEL.weight, WEIGHT)

class Mine(gb.Encoder):
    name = "mine"
    scale: float = 1

    @property
    def feature_names(self):
        return ["f"]

    def _fill(self, out, /, *, lon, lat):
        out[:] = MODEL(torch.ones(len(lat), 1)).detach().numpy() * self.scale * TREE.n
"""


def with_model(weight, **others):
    exec(MODEL_CELL, names := {"__name__": "__main__", "WEIGHT": weight, **others})
    return grid(names["Mine"])


def test_a_model_that_the_class_uses_is_known_by_its_values(notebook, tmp_path, monkeypatch):
    with_model(1).run(store := tmp_path / "out.zarr")
    before = shard_times(store)
    with_model(1, scale=5).run(store)
    assert shard_times(store) == before
    with pytest.raises(StoreError, match=r"outdated.*encoder of e gives other values"):
        with_model(2).run(store)

    interrupted(with_model(1), store := tmp_path / "begun.zarr", monkeypatch)
    assert (with_model(2).run(store).e == 2).all()


def test_an_encoder_from_before_its_class_was_edited_is_refused(notebook, tmp_path):
    job = grid(notebook())
    notebook(*EDITS[0])
    with pytest.raises(gb.GeobatchError, match="Another class has taken the name 'mine'"):
        job.run(tmp_path / "out.zarr")
