"""`rotations`, `cyclic`, `h3` and ids of regions, against independent judges."""

import datetime as dt
import math

import h3
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import InputError
from geobatch.training import Batches
from tests.maps import frame

SPHERE = pyproj.Geod(a=6_371_008.8, b=6_371_008.8)
LON = st.sampled_from([-180, 180, 179.999]) | st.floats(-180, 180)
LAT = st.sampled_from([-90, 90]) | st.floats(-90, 90)


@given(LON, st.floats(-89.9, 89.9), LON, LAT)
def test_rotations_are_the_geodesic_along_each_bearing(centre_lon, centre_lat, lon, lat):
    encoder = gb.encoder("rotations", angles=4, centre=(centre_lon, centre_lat), dtype="float64")
    azimuth, _, metres = SPHERE.inv(centre_lon, centre_lat, lon, lat)
    values = encoder.encode(lon=[lon], lat=[lat])[0]
    assert math.hypot(values[0], values[2]) == pytest.approx(metres, abs=1e-3)
    if metres < 2e7:  # every bearing leads to the antipode
        expected = metres * np.cos(np.radians(azimuth - np.array([0, 45, 90, 135])))
        np.testing.assert_allclose(values, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("lon", "lat", "centre"),
    [([179, -177], [0, 0], (-179, 0)), ([0, 180, 90, -90], [89] * 4, (0, 90))],
)
def test_rotations_find_the_middle_across_the_seam_and_the_pole(lon, lat, centre):
    job = gb.TableJob(pd.DataFrame({"lon": lon, "lat": lat}), features="rotations")
    fitted = gb.encoder("rotations").fit(lon=lon, lat=lat)
    assert fitted.centre == pytest.approx(centre, abs=1e-5)
    np.testing.assert_array_equal(job.to_xarray().rotations, fitted.encode(lon=lon, lat=lat))


@given(st.datetimes(dt.datetime(1700, 1, 2), dt.datetime(2250, 1, 1)), LON, st.booleans())
def test_cyclic_follows_the_calendar(time, lon, solar):
    place = {"lon": [lon], "lat": [90]} if solar else {}
    values = gb.encoder("cyclic", solar=solar, dtype="float64").encode(time=[time], **place)
    time += dt.timedelta(hours=lon / 15 * solar)
    midnight, january = dt.datetime.combine(time, dt.time()), dt.datetime(time.year, 1, 1)
    day = (time - midnight) / dt.timedelta(days=1)
    year = (time - january) / (january.replace(year=time.year + 1) - january)
    angles = 2 * np.pi * np.array([day, (time.weekday() + day) / 7, year])
    np.testing.assert_allclose(values[0], np.c_[np.sin(angles), np.cos(angles)].ravel(), atol=1e-8)


@pytest.mark.parametrize("numbers", [[20240115, 20240715], [2023, 2024], [0, 13, 23]])
def test_cyclic_refuses_numbers_that_spell_dates(numbers):
    with pytest.raises(InputError, match="Convert them to datetimes"):
        gb.encoder("cyclic").encode(time=numbers)


def test_cyclic_refuses_milliseconds_that_it_was_not_told_of():
    encoder = gb.encoder("cyclic")
    with pytest.raises(InputError, match="give time_unit"):
        encoder.encode(time=[1.7e12])
    assert (encoder.encode(time=[1.7e12], time_unit="ms") == encoder.encode(time=[1.7e9])).all()


@given(LON, LAT, st.integers(0, 15))
def test_an_h3_cell_is_at_its_place(lon, lat, resolution):
    cell = h3.int_to_str(
        gb.encoder("h3", resolution=resolution).encode(lon=[lon], lat=[lat]).item()
    )
    centre = h3.cell_to_latlng(cell)
    reach = max(h3.great_circle_distance(centre, corner) for corner in h3.cell_to_boundary(cell))
    assert h3.get_resolution(cell) == resolution
    assert h3.great_circle_distance(centre, (lat, lon)) <= reach * 1.001


def test_h3_ids_never_pass_through_floats(tmp_path):
    ids = [h3.str_to_int(h3.latlng_to_cell(45, 45, 15)), -1]
    encoder = gb.encoder("h3", resolution=15)
    table = pd.DataFrame({"lon": [45, None], "lat": [45, 0]})
    rows = gb.TableJob(table, features=encoder).run(tmp_path / "rows.zarr")
    assert rows.h3.values[:, 0].tolist() == rows.geobatch.to_frame().iloc[:, -1].tolist() == ids
    assert next(iter(Batches(tmp_path / "rows.zarr")))["h3"].tolist() == [ids[:1]]
    cells = gb.GridJob(resolution=90, features=encoder).run(tmp_path / "cells.zarr")
    assert cells.geobatch.sample(**table).h3.values[:, 0].tolist() == ids


def test_a_region_can_be_one_named_id():
    layer = frame([shapely.box(0, 0, 1, 1), shapely.box(1, 0, 2, 1)], tract=[36_061_000_200, 7])
    encoder = gb.encoder("region_lookup", path=layer, columns="tract", ids=True)
    table = pd.DataFrame({"lon": [0.5, 1.5, 9], "lat": 0.5})
    assert encoder.encode(**table).tolist() == [[1], [0], [-1]]
    stored = gb.TableJob(table, features={"in": encoder}).to_xarray()
    assert stored["in"].attrs["geobatch:class_names"] == ["7", "36061000200"]


def test_a_rasters_classes_can_be_named(tmp_path):
    transform = rasterio.Affine(1, 0, 0, 0, -1, 1)
    with rasterio.open(
        path := tmp_path / "m.tif", "w", "GTiff", 2, 1, 1, 4326, transform, "uint8"
    ) as map:
        map.write(np.array([[[10, 20]]], np.uint8))
    encoder = gb.encoder("raster_sample", path=path, categorical=True, names={"10": "forest"})
    assert encoder.feature_names == ["band_1=forest", "band_1=20"]
