"""A table job on a map that is larger than a thread's cache."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import geobatch as gb
from geobatch.errors import InputError, ResourceError
from geobatch.readers import regrouping, sorted_files
from geobatch.readers.rasters import cache, patches
from geobatch.readers.rasters.files import Raster
from geobatch.runtime.budget import check_memory
from tests.encoders.test_raster import write
from tests.encoders.test_raster_sources import TILED, UTM, cell_centres, zone_sheet

SMALL = {"block_size": 2**14, "chunk_size": 2**11}
BLOCKS = 64


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(patches, "_LEAST_BLOCK_VALUES", 1)
    monkeypatch.setattr(cache, "THREAD_BYTES", 2**12)
    monkeypatch.setattr(regrouping, "MOST_ROWS", 700)
    monkeypatch.setattr(sorted_files, "MOST_OVERLAPPING", 4)


@pytest.fixture
def path(tmp_path):
    levels = np.random.default_rng(0).integers(-128, 128, (4, 128, 128), np.int8)
    return write(tmp_path / "map.tif", levels, UTM, "EPSG:32613", compress="zstd", **TILED)


@pytest.fixture
def rows(tmp_path):
    """Shuffled places, some off the map and some missing."""
    lon, lat = cell_centres((140, 128))
    frame = pd.DataFrame({"lon": lon, "lat": lat}).sample(5000, random_state=0, ignore_index=True)
    frame.iloc[::97] = np.nan
    frame.to_parquet(tmp_path / "rows.parquet")
    return frame


@pytest.fixture
def reads(monkeypatch):
    """Counts how often each block is read. A read fails once there have been `reads.limit`."""
    counts, read = Counter(), Raster.read
    counts.limit = np.inf

    def counted(raster, bands, *spans):
        if counts.total() >= counts.limit:
            raise InputError("The map went away.")
        counts[spans] += 1
        return read(raster, bands, *spans)

    monkeypatch.setattr(Raster, "read", counted)
    return counts


@pytest.mark.parametrize(
    ("options", "most"),
    [({}, 1), ({"method": "bilinear"}, 3), ({"patch": 3, "pooling": "mean"}, 3)],
)
def test_the_map_is_read_about_once_for_the_same_values(
    tmp_path, path, rows, reads, out, options, most
):
    encoder = gb.encoder("raster_sample", path=path, decode="alphaearth", **options)
    job = gb.TableJob(tmp_path / "rows.parquet", features={"a": encoder, "w": "wrap"}, **SMALL)
    job.plan()
    assert not reads
    stored = job.run(out, workers=1, progress=False)
    assert stored.a.data.npartitions > 4
    assert len(reads) == BLOCKS
    assert reads.total() <= most * BLOCKS
    np.testing.assert_array_equal(stored.a, encoder.encode(lon=rows.lon, lat=rows.lat))
    np.testing.assert_array_equal(stored.a, job.to_xarray().a)
    assert not list(out.rglob("lookups"))


def test_it_resumes_verifies_and_repairs(tmp_path, path, rows, reads, out):
    encoder = gb.encoder("raster_sample", path=path)
    job = gb.TableJob(tmp_path / "rows.parquet", features={"a": encoder}, **SMALL)
    reads.limit = 40
    with pytest.raises(InputError, match="went away"):
        job.run(out, workers=1, progress=False)
    reads.clear()
    reads.limit = np.inf
    values = job.run(out, progress=False).a.values
    assert 0 < reads.total() < 40
    np.testing.assert_array_equal(values, encoder.encode(lon=rows.lon, lat=rows.lat))

    (out / "a" / "c" / "1" / "0").unlink()
    verdict = gb.verify(out, repair=True)
    assert (verdict.repaired, list(verdict.damaged)) == (True, ["a/c/1/0"])
    assert verdict.recomputed
    np.testing.assert_array_equal(gb.open(out).a, values)


def test_sheets_by_year_in_a_bucket_on_a_cluster(client, s3, tmp_path):
    for year in (23, 24):
        for zone, lon in ((32631, 3), (32632, 9)):
            sheet = zone_sheet(tmp_path, zone, lon, 50, year + lon)
            s3.upload(sheet, f"20{year}/{sheet.name}")
    lon, year = np.random.default_rng(0).choice([3, 9], 2000), np.arange(2000) % 2 + 23
    frame = pd.DataFrame({"lon": lon, "lat": 50, "date": [f"20{one}-05-01" for one in year]})
    paths = [f"{s3.url}/{year}/*.tif" for year in (2023, 2024)]
    encoder = gb.encoder("raster_sample", path=paths, periods=[2023, 2024])
    job = gb.TableJob(frame, features={"a": encoder}, columns={"time": "date"}, **SMALL)
    stored = job.run(f"{s3.url}/out.zarr", client=client, storage_options=s3.options)
    np.testing.assert_array_equal(stored.a[:, 0], lon + year)
    assert any("lookups" in url for _, url in s3.requests)


def test_one_more_feature_for_a_store_is_grouped_too(tmp_path, path, rows, reads, out):
    gb.TableJob(rows, features="wrap", **SMALL).run(tmp_path / "first.zarr", progress=False)
    encoder = gb.encoder("raster_sample", path=path)
    job = gb.DeriveJob(tmp_path / "first.zarr", features={"a": encoder}, **SMALL)
    stored = job.run(out, workers=1, progress=False)
    assert reads.total() == BLOCKS
    np.testing.assert_array_equal(stored.a, encoder.encode(lon=rows.lon, lat=rows.lat))


def test_the_plan_counts_the_memory_that_reading_takes(path, rows):
    def task_bytes(encoder):
        return gb.TableJob(rows, features=encoder).plan().task_bytes

    reading, plain = task_bytes(gb.encoder("raster_sample", path=path)), task_bytes("wrap")
    assert reading >= plain + cache.THREAD_BYTES + 2 * 4 * 16 * 16
    worker = {"memory_limit": plain / 0.8, "nthreads": 1, "name": "small"}
    with pytest.raises(ResourceError, match="A task needs up to"):
        check_memory(reading, {"tcp://small": worker})
