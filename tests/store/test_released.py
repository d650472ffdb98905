"""Stores that a release wrote must open, whole, in every later one.

Never write them again. A new format version adds a folder of its own, made by these same jobs:
`python -m tests.store.test_released`.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import geobatch as gb
from geobatch.encoders import Dense, Network
from geobatch.store.metadata import FORMAT_VERSION
from tests.maps import frame, in_degrees

RELEASED = Path(__file__).with_name("released")


def jobs(version=FORMAT_VERSION):
    # So that even these have shards. In format 1 the sizes were no settings, and were patched.
    sizes = {"block_size": 2**12, "chunk_size": 2**8} if version > 1 else {}
    harmonics = gb.encoder("spherical_harmonics", degrees=2)
    layer = Dense(weight=np.arange(12).reshape(3, 4) / 10, activation="sine")
    learned = Network(position=harmonics, layers=[layer], dtype="int8")
    places = pd.DataFrame(
        {
            "lon": [2.35, -74, None, 178.44, 18.4],
            "lat": [48.86, 40.7, None, -18.14, -33.9],
            "name": ["Paris", "", None, "Suva", "iKapa 🌍"],
            "id": pd.array([2**60, 1, None, 3, 4], "Int64"),
            "seen": pd.to_datetime(["2024-01-31", None, "1999-12-31", "2000-01-01", "2027-01-01"]),
        }
    )
    fitted = {
        "cell": gb.encoder("bucket_cross", bins=2, strategy="quantile"),
        "near": gb.encoder("radial_counts", radii=[9e6]),
        "half": gb.encoder("sphere_m", frequencies=2, dtype="float16"),
    }
    shapes = [shapely.Point(200, 300), shapely.box(800, 100, 1300, 400)]
    return {
        "grid": gb.GridJob(
            resolution=15,
            features={"harmonics": harmonics, "learned": learned},
            mask=shapely.box(-100, -50, 10, 80),
            **sizes,
        ),
        "table": gb.TableJob(places, features=fitted, **sizes),
        "tiles": gb.TileJob(
            frame(in_degrees(shapes), kind=["well", "field"]),
            class_column="kind",
            resolution=500,
            **sizes,
        ),
    }


def derived_jobs():
    """Their sources are in memory, so that the stores name no path."""
    features = {
        "pc": gb.encoder("pca", components=2, dtype="int8"),
        "k": gb.encoder("kmeans", clusters=2),
    }
    vectors, sizes = np.sin(np.arange(240) ** 1.5), {"block_size": 2**8, "chunk_size": 2**6}
    axes = {"time": pd.to_datetime(["2020", "2021"]), "lat": [-10, 0, 10], "lon": np.arange(8) * 45}
    raster = xr.Dataset({"e": ((*axes, "band"), vectors.reshape(2, 3, 8, 5))}, axes)
    columns = {name: ("row", np.arange(48.0)) for name in ("lon", "lat", "price")}
    table = xr.Dataset({"e": (("row", "band"), vectors.reshape(48, 5)), **columns})
    return {
        "derived_grid": gb.DeriveJob(
            raster, features=features, mask=shapely.box(-50, -9, 99, 9), **sizes
        ),
        "derived_table": gb.DeriveJob(table, features=features, **sizes),
    }


@pytest.mark.parametrize("kind", derived_jobs())
def test_a_derived_store_opens_and_is_still_its_job(kind, tmp_path):
    store = shutil.copytree(RELEASED / "derived-v2" / f"{kind}.zarr", tmp_path / "out.zarr")
    job = derived_jobs()[kind]
    xr.testing.assert_allclose(job.run(store).load(), job.to_xarray().load(), atol=0.02)
    assert gb.open(store).geobatch.encoder("k").centres.shape == (2, 5)
    assert gb.verify(store)


@pytest.fixture(
    params=sorted(RELEASED.glob("v*/*.zarr")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def store(request):
    return request.param


def test_the_current_format_has_a_store_of_each_kind():
    assert {path.stem for path in (RELEASED / f"v{FORMAT_VERSION}").iterdir()} == set(jobs())


def test_it_holds_what_its_job_gives_today(store):
    stored, fresh = gb.open(store).load(), jobs()[store.stem].to_xarray().load()
    assert set(stored.variables) == set(fresh.variables)
    for name, values in stored.variables.items():
        if name == "geometry":
            assert shapely.equals_exact(*shapely.from_wkb([values, fresh[name]]), 1e-6).all()
        elif values.dtype.kind == "f":
            np.testing.assert_allclose(values, fresh[name], rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(values, fresh[name])


def test_plain_xarray_reads_it(store):
    plain, stored = xr.open_zarr(store), gb.open(store)
    for name in set(stored.variables) - {"learned"}:  # which only geobatch decodes
        np.testing.assert_array_equal(plain[name], stored[name])


def test_its_encoders_are_rebuilt_and_it_verifies_and_repairs(store, tmp_path):
    verdict = gb.verify(store)
    assert (verdict.damaged, verdict.not_recomputed) == ({}, None)
    assert verdict.recomputed
    copy = shutil.copytree(store, tmp_path / store.name)
    name = {"grid": "learned", "table": "cell", "tiles": "mpp"}[store.stem]
    assert (
        gb.open(copy).geobatch.encoder(name).width == gb.open(copy)[name].shape[name != "learned"]
    )
    shutil.rmtree(copy / name / "c")
    assert gb.verify(copy, repair=True).repaired
    xr.testing.assert_allclose(gb.open(copy)[name], gb.open(store)[name], atol=0.01)


if __name__ == "__main__":
    for kind, job in jobs().items():
        job.run(RELEASED / f"v{FORMAT_VERSION}" / f"{kind}.zarr")
    for kind, job in derived_jobs().items():
        job.run(RELEASED / f"derived-v{FORMAT_VERSION}" / f"{kind}.zarr")
