"""raster_sample on maps of many kinds: products, sheets, time steps, and blended."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine
from scipy.ndimage import map_coordinates

import geobatch as gb
import geobatch.query  # registers the accessor
from geobatch.coordinates import from_lonlat, to_lonlat
from geobatch.errors import InputError, SettingsError
from geobatch.io import locate
from geobatch.readers.rasters import atlas, cache, geotiff, patches
from geobatch.readers.rasters.files import Raster
from tests.encoders.test_raster import write

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification"),
]
nan = np.nan
TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}
UTM = Affine(10, 0, 500_000, 0, 10, 4_000_000)


def sample(path, lon, lat, time=None, **parameters):
    times = {} if time is None else {"time": time}
    return gb.encoder("raster_sample", path=path, **parameters).encode(lon=lon, lat=lat, **times)


def cell_centres(shape, transform=UTM, crs="EPSG:32613"):
    rows, columns = np.indices(shape).reshape(2, -1)
    x, y = transform @ (columns + 0.5, rows + 0.5)
    return to_lonlat(crs, x=x, y=y)


@pytest.fixture
def small_blocks_of_maps(monkeypatch):
    monkeypatch.setattr(patches, "_LEAST_BLOCK_VALUES", 1)
    monkeypatch.setattr(cache, "THREAD_BYTES", 2**12)


@pytest.mark.usefixtures("small_blocks_of_maps")
@pytest.mark.parametrize("through", ["tif", "vrt"])
def test_alphaearth_is_decoded(tmp_path, through):
    levels = np.random.default_rng(0).integers(-127, 128, (8, 40, 35), np.int8)
    levels[:, 3] = -128
    path = write(tmp_path / "a.tif", levels, UTM, "EPSG:32613", nodata=-128, **TILED)
    if through == "vrt":
        rasterio.shutil.copy(path, path := tmp_path / "a.vrt", driver="VRT")
    expected = np.where(levels == -128, nan, np.sign(levels) * (levels / 127.5) ** 2)
    values = sample(path, *cell_centres((40, 35)), decode="alphaearth", bands=[7, 2])
    np.testing.assert_allclose(values, expected[[6, 1]].reshape(2, -1).T, rtol=1e-6)


@pytest.mark.usefixtures("small_blocks_of_maps")
@pytest.mark.parametrize(
    ("dtype", "profile", "is_direct"),
    [
        ("int8", {"interleave": "band"}, True),
        ("int16", {"interleave": "pixel"}, True),
        ("float32", {"interleave": "pixel"}, True),
        ("uint8", {"interleave": "band", "sparse_ok": True, "nodata": 0}, None),
        ("int16", {"predictor": 2}, False),
        ("int16", {"endianness": "big"}, False),
        ("uint8", {"nbits": 4}, False),
        ("uint8", {"compress": "deflate"}, False),
    ],
)
@pytest.mark.parametrize("bands", [None, [3, 1]])
def test_blocks_unpacked_without_gdal_are_gdals(
    tmp_path, monkeypatch, dtype, profile, is_direct, bands
):
    stored = np.random.default_rng(0).integers(1, 16, (3, 40, 35)).astype(dtype)
    stored[:, :16, :16] = 0
    profile = {"compress": "zstd"} | TILED | profile
    path = write(tmp_path / "a.tif", stored, UTM, "EPSG:32613", **profile)
    read, direct = geotiff.read_block, set()

    def noting(*arguments):
        direct.add((block := read(*arguments)) is not None)
        return block

    monkeypatch.setattr(geotiff, "read_block", noting)
    monkeypatch.setattr(cache, "THREAD_BYTES", 16 * 16 * 3 * stored.itemsize)
    values = sample(path, *cell_centres((40, 35)), bands=bands)
    with rasterio.open(path) as file:
        expected = file.read(bands, masked=True).astype(float).filled(nan)
    np.testing.assert_array_equal(values, expected.reshape(len(expected), -1).T)
    assert direct == ({True, False} if is_direct is None else {is_direct})


def test_a_cog_in_a_bucket_is_read_in_ranges_and_damage_is_named(s3, tmp_path):
    stored = np.random.default_rng(0).integers(0, 99, (2, 512, 512), np.uint8)
    options = {"driver": "COG", "compress": "zstd", "blocksize": 256}
    plain = write(tmp_path / "plain.tif", stored, UTM, "EPSG:32613")
    rasterio.shutil.copy(plain, path := tmp_path / "cog.tif", **options)
    lon, lat = (axis[-1:] for axis in cell_centres((512, 512)))
    encoder = gb.encoder("raster_sample", path=s3.upload(path)).loaded(s3.options)
    assert encoder.encode(lon=lon, lat=lat).tolist() == [stored[:, -1, -1].tolist()]
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="damaged or cut short"):
        sample(path, lon, lat)


def zone_sheet(folder, zone, lon, lat, value, *, data_where=None):
    """Write 120 km of a UTM zone around a place."""
    crs = f"EPSG:{zone}"
    x, y = from_lonlat(crs, lon=lon, lat=lat)
    transform, values = Affine(1000, 0, x - 60_000, 0, -1000, y + 60_000), np.full(120**2, value)
    if data_where:
        values[~data_where(cell_centres((120, 120), transform, crs)[0])] = 0
    folder.mkdir(exist_ok=True)
    planes = values.astype(np.uint8).reshape(1, 120, 120)
    return write(folder / f"{zone}.tif", planes, transform, crs, nodata=0)


def test_a_point_takes_the_first_sheet_that_has_data_there(tmp_path):
    files = [
        zone_sheet(tmp_path, 32631, 6, 50, 31, data_where=lambda lon: lon < 6),
        zone_sheet(tmp_path, 32632, 6, 50, 32, data_where=lambda lon: lon > 5.8),
        zone_sheet(tmp_path, 32760, 180, -17, 60),
    ]
    (tmp_path / "32631.tif.aux.xml").write_text("<PAMDataset/>")
    lon, lat = [5.5, 5.9, 6.1, 179.8, -179.8, 0, nan], [50, 50, 50, -17, -17, 0, 0]
    for path in (files, tmp_path / "*.tif", tmp_path / "32*"):
        np.testing.assert_array_equal(
            sample(path, lon, lat).ravel(), [31, 31, 32, 60, 60, nan, nan]
        )
    assert sample(files[::-1], lon, lat)[:3, 0].tolist() == [31, 32, 32]
    assert sample(files, lon, lat, method="bilinear")[:3, 0].tolist() == [31, 31, 32]
    # A patch whose middle has no data anywhere still shows what its sheet has.
    assert sample(files[:1], [6.02], [50], patch=9, pooling="mean").item() == 31
    assert sample(files[::2], [6.02], [50], patch=9, pooling="mean").item() == 31
    encoder = gb.encoder("raster_sample", path=files, categorical=True)
    assert encoder.feature_names == ["band_1=31", "band_1=32", "band_1=60"]


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3031", Affine(50_000, 0, -500_000, 0, -50_000, 500_000)),
        ("EPSG:3857", Affine(2e6, 0, -2e7, 0, -1e6, 1e7)),
        ("EPSG:32660", Affine(20_000, 0, 600_000, 0, -20_000, 8_000_000) @ Affine.rotation(30)),
        ("EPSG:4326", Affine(1, 0, 170, 0, 1, -10)),
        ("EPSG:4326", Affine(18, 0, 0, 0, -9, 90)),
    ],
)
def test_a_sheet_among_others_is_found_wherever_it_would_be_alone(tmp_path, crs, transform):
    path = write(tmp_path / "a.tif", np.arange(400.0).reshape(1, 20, 20), transform, crs)
    other = write(tmp_path / "b.tif", np.ones((1, 1, 1)), Affine(1e-6, 0, 1, 0, -1e-6, 1))
    lon, lat = np.random.default_rng(0).uniform((-180, -90), (180, 90), (50_000, 2)).T
    alone = sample(path, lon, lat)
    np.testing.assert_array_equal(sample([other, path], lon, lat), alone)
    assert np.count_nonzero(~np.isnan(alone)) > 10


def test_sheets_that_do_not_make_one_map_are_refused(tmp_path):
    first, twin = (zone_sheet(tmp_path / year, 32631, 3, 50, 1) for year in ("2023", "2024"))
    wider = write(tmp_path / "wider.tif", np.ones((2, 1, 1)), UTM, "EPSG:32613")
    for parameters, message in [
        ({"path": tmp_path / "*" / "*.tif"}, "very same cells. If they show different times"),
        ({"path": [first, twin], "periods": [2024, 2024]}, "at the same time"),
        ({"path": [first, wider]}, "must have the same bands"),
        ({"path": tmp_path / "*.tiff"}, "no file"),
        ({"path": []}, "path cannot be"),
        ({"path": [first, twin], "periods": 2024}, "one period for each"),
        ({"path": first, "periods": "June"}, "no period"),
        ({"path": first, "periods": "2024-13"}, "Month out of range"),
        ({"path": first, "by_time": True}, "no time axis"),
        ({"path": first, "decode": "alphaearth"}, "int8 levels"),
        ({"path": first, "method": "bilinear", "categorical": True}, "neither classes"),
    ]:
        with pytest.raises((InputError, SettingsError), match=message):
            gb.encoder("raster_sample", **parameters).loaded()


def test_a_changed_sheet_is_noticed(tmp_path):
    files = [zone_sheet(tmp_path, 32631, 3, 50, 1), zone_sheet(tmp_path, 32632, 9, 50, 2)]
    kept = pickle.dumps(gb.encoder("raster_sample", path=files).loaded())
    zone_sheet(tmp_path, 32632, 9, 50, 3)
    assert pickle.loads(kept).encode(lon=[3], lat=[50]).item() == 1
    with pytest.raises(InputError, match=r"32632\.tif has changed"):
        pickle.loads(kept).encode(lon=[9], lat=[50])


def test_periods_say_when_each_pattern_holds(tmp_path):
    for year in (23, 24):
        zone_sheet(tmp_path / f"20{year}", 32631, 3, 50, year)
    paths = [tmp_path / "2023" / "*.tif", tmp_path / "2024" / "*.tif"]
    times = ["2023-12-31T23:59:59Z", "2023-12-31T23:30:00-01:00", "2025-01-01T00:00:00Z", None]
    values = sample(paths, [3] * 4, [50] * 4, times, periods=[2023, "2024"])
    np.testing.assert_array_equal(values.ravel(), [23, 24, nan, nan])
    with pytest.raises(InputError, match="2023, which looks like a year"):
        sample(paths, [3], [50], [2023], periods=[2023, 2024])


def cube(times, **more):
    """Each step's cells hold its position."""
    steps = np.arange(len(times), dtype=np.float32)[:, None, None] * np.ones((2, 2), np.float32)
    axes = {"time": times, "lat": [0.5, 1.5], "lon": [0.5, 1.5]}
    return xr.Dataset({"v": (("time", "lat", "lon"), steps), **more}, axes)


def dates(*texts):
    return pd.to_datetime(list(texts), format="ISO8601")


MONTHS = {
    "2023-12-31": nan,
    "2024-01-01": 0,
    "2024-02-29T23:00": 1,
    "2024-03-31": 2,
    "2024-04-01": nan,
}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (dates("2024-01-01", "2024-02-01", "2024-03-01"), MONTHS),
        (dates("2024-01-16T12", "2024-02-15T12", "2024-03-16T12"), MONTHS),
        (dates("2024-01-31", "2024-02-29", "2024-03-31"), MONTHS),
        (xr.date_range("2024-01-01", periods=3, freq="ME", calendar="360_day"), MONTHS),
        (dates("2024-04-01", "2024-02-01", "2024-01-01"), {"2024-04-30": 0, "2024-03-15": nan}),
        (dates("2024-01-31T12", "2024-02-01T12"), {"2024-01-31T01": 0, "2024-02-02": nan}),
        (dates("2024-01-31", "2024-02-01"), {"2024-01-15": nan, "2024-02-01T23": 1}),
        (dates("2024-01-01", "2024-01-09"), {"2024-01-08": 0, "2024-01-16": 1, "2024-01-17": nan}),
        (dates("2022-10-01", "2023-10-01"), {"2023-03-01": 0, "2024-03-01": 1}),
        (np.int32([2019, 2021]), {"2019-12-31": 0, "2020-06-01": nan, "2021-01-01": 1}),
    ],
)
def test_a_row_reads_the_step_that_its_time_falls_in(tmp_path, labels, expected):
    cube(labels).to_zarr(path := tmp_path / "cube.zarr")
    ones = [1] * len(expected)
    values = sample(path, ones, ones, dates(*expected), by_time=True)
    np.testing.assert_array_equal(values.ravel(), list(expected.values()))


def test_bounds_decide_and_the_steps_of_many_files_make_one_axis(tmp_path):
    edges = dates("2024-01-10", "2024-01-20", "2024-02-10", "2024-02-20").values.reshape(2, 2)
    bounded = cube(dates("2024-01-01", "2024-02-01"), edges=(("time", "side"), edges))
    bounded.time.attrs["bounds"], bounded.time.encoding["units"] = "edges", "days since 2000-01-01"
    bounded.to_netcdf(tmp_path / "bounded.nc", engine="scipy")
    times = dates("2024-01-05", "2024-01-15", "2024-02-19")
    values = sample(tmp_path / "bounded.nc", [1] * 3, [1] * 3, times, by_time=True)
    np.testing.assert_array_equal(values.ravel(), [nan, 0, 1])

    days = cube(pd.date_range("2024-01-04", periods=3))
    for step in range(3):
        days.isel(time=[step]).to_netcdf(tmp_path / f"day{step}.nc", engine="scipy")
    values = sample(tmp_path / "day*.nc", [1] * 3, [1] * 3, times, by_time=True)
    np.testing.assert_array_equal(values.ravel(), [1, nan, nan])
    with pytest.raises(InputError, match="nothing says how long it lasts"):
        sample(tmp_path / "day0.nc", [1], [1], times[:1], by_time=True)
    cube([0, 1]).to_zarr(tmp_path / "counted.zarr")
    with pytest.raises(InputError, match="must all be dates or years"):
        sample(tmp_path / "counted.zarr", [1], [1], times[:1], by_time=True)
    assert sample(tmp_path / "counted.zarr", [1], [1]).tolist() == [[0, 1]]


@pytest.mark.usefixtures("small_blocks_of_maps")
@pytest.mark.parametrize("steps_in_chunk", [1, 2])
def test_the_zones_of_tessera_by_year(tmp_path, steps_in_chunk):
    random, expected, places = np.random.default_rng(0), [], []
    for zone in (30, 31):
        levels = random.integers(-127, 128, (3, 4, 20, 12), np.int8)
        scales = random.choice(np.float32([0.1, 0.2, nan, np.inf]), (3, 20, 12))
        transform, crs = Affine(10, 0, 500_000, 0, -10, -2_000_000), f"EPSG:326{zone}"
        about = {
            "proj:code": crs,
            "spatial:dimensions": ["y", "x"],
            "spatial:transform": transform[:6],
        }
        arrays = {
            "embeddings": (("time", "band", "y", "x"), levels),
            "scales": (("time", "y", "x"), scales),
        }
        xr.Dataset(arrays, {"time": np.int32([2022, 2023, 2024])}, about).to_zarr(
            tmp_path / "t.zarr",
            group=f"utm{zone}",
            encoding={"embeddings": {"chunks": (steps_in_chunk, 4, 8, 8)}},
        )
        years = random.integers(0, 3, 240)
        vectors = levels * np.where(np.isfinite(scales), scales, nan)[:, None]
        expected.append(vectors.reshape(3, 4, -1)[years, :, np.arange(240)])
        places.append([*cell_centres((20, 12), transform, crs), years])
    lon, lat, years = np.concatenate(places, axis=1)
    time, path = [f"{2022 + year:.0f}-07-01" for year in years], tmp_path / "t.zarr" / "utm*"
    values = sample(path, lon, lat, time, decode="tessera", by_time=True)
    np.testing.assert_array_equal(values, np.concatenate(expected))
    with pytest.raises(InputError, match="set by_time"):
        sample(path, lon, lat, decode="tessera")


@pytest.mark.usefixtures("small_blocks_of_maps")
@pytest.mark.parametrize("transform", [UTM, UTM @ Affine.rotation(20)])
def test_bilinear_is_scipys(tmp_path, transform):
    random = np.random.default_rng(0)
    heights = random.integers(0, 1000, (2, 50, 40), np.int16)
    path = write(tmp_path / "a.tif", heights, transform, "EPSG:32613", **TILED)
    rows, columns = random.uniform(0, (50, 40), (3000, 2)).T
    x, y = transform @ (columns, rows)
    values = sample(path, *to_lonlat("EPSG:32613", x=x, y=y), method="bilinear")
    for band, plane in enumerate(heights.astype(float)):
        expected = map_coordinates(plane, [rows - 0.5, columns - 0.5], order=1, mode="nearest")
        np.testing.assert_allclose(values[:, band], expected, atol=1e-3)


def test_bilinear_treats_gaps_and_the_antimeridian_as_a_query_does(tmp_path):
    random = np.random.default_rng(0)
    values = np.where(random.random((9, 18)) < 0.3, nan, random.random((9, 18)))
    axes = {"lat": np.arange(80, -90, -20), "lon": np.arange(10, 360, 20)}
    (world := xr.Dataset({"v": (("lat", "lon"), values)}, axes)).to_zarr(tmp_path / "v.zarr")
    lon, lat = random.uniform((-180, -90), (180, 90), (2000, 2)).T
    blended = sample(tmp_path / "v.zarr", lon, lat, method="bilinear", dtype="float64")
    expected = world.geobatch.sample(lon=lon, lat=lat, method="bilinear").v
    np.testing.assert_allclose(blended[:, 0], expected, atol=1e-9)


@given(
    shape=st.tuples(st.integers(1, 9), st.integers(2, 9)),
    block=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    size=st.sampled_from([1, 3, 11]),
    wraps=st.booleans(),
)
def test_patches_do_not_depend_on_the_blocks(shape, block, size, wraps):
    cells, reach = 1 + np.arange(np.prod(shape)).reshape(shape), size // 2
    blocking = patches.Blocking((1, *shape), (1, *block), wraps)
    rows, columns = np.indices(shape).reshape(2, -1)
    corners = patches.Corners(np.zeros_like(rows), rows - reach, columns - reach)
    out = np.zeros((len(rows), 1, size, size), cells.dtype)
    for number, points, within in blocking.visits(corners, size):
        part = cells[tuple(blocking.spans(number)[1:])].copy()
        patches.copy_from(part[None, None], points, within, out)
    padded = np.pad(cells, [(0, 0), (reach, reach)], "wrap" if wraps else "constant")
    padded = np.pad(padded, [(reach, reach), (0, 0)])
    expected = np.lib.stride_tricks.sliding_window_view(padded, (size, size)).reshape(len(rows), -1)
    np.testing.assert_array_equal(out.reshape(expected.shape), expected)
    np.testing.assert_array_equal(blocking.on_map(corners, size), expected > 0)


@pytest.mark.usefixtures("small_blocks_of_maps")
def test_patches_too_large_to_gather_at_once_give_the_same(tmp_path, monkeypatch):
    stored = np.random.default_rng(0).integers(0, 99, (2, 60, 50), np.uint8)
    path = write(tmp_path / "a.tif", stored, UTM, "EPSG:32613", nodata=0, **TILED)
    at_once = sample(path, *cell_centres((60, 50)), patch=5, pooling="mean")
    monkeypatch.setattr(atlas, "_GATHERED_BYTES", 1)
    np.testing.assert_array_equal(
        sample(path, *cell_centres((60, 50)), patch=5, pooling="mean"), at_once
    )


def test_blocks_are_dropped_with_their_thread_and_their_encoder(monkeypatch):
    monkeypatch.setattr(cache, "THREAD_BYTES", 20)
    blocks, owner = cache.BlockCache(), object()

    def use(*names):
        blocks.admit_thread()
        for name in names:
            blocks.get(owner, name, lambda: np.zeros(10, np.uint8))
        return "".join(name for name in "abcde" if blocks.holds(owner, name))

    assert use(*"abac") == "ac"
    with ThreadPoolExecutor(1) as other:
        assert other.submit(use, *"de").result() == "acde"
    assert use() == "de"
    blocks.forget(owner)
    assert not use()


def test_what_goes_into_a_stored_checksum_stays_as_released(tmp_path):
    path = write(tmp_path / "a.tif", np.ones((1, 2, 2), np.int16), UTM, "EPSG:32613", nodata=-1)
    mapping = {"spatial_ref": ((), 0, {"GeoTransform": "0.1 0.1 0 0.1 0 0.1"})}
    axes = dict.fromkeys(["lat", "lon"], 0.1 + (np.arange(3) + 0.5) * 0.1)
    xr.Dataset({"v": (("lat", "lon"), np.ones((3, 3)))}, axes | mapping).to_zarr(
        tmp_path / "a.zarr"
    )
    options = {"variable": None, "decode": None, "crs": None, "override_crs": False}
    assert [
        Raster(locate(one), **options, by_time=False).metadata
        for one in (path, tmp_path / "a.zarr")
    ] == [
        "(10.0, 0.0, 500000.0, 0.0, 10.0, 4000000.0) ((-1.0,), (1.0,), (0.0,))",
        "(0.09999999999999998, 0.0, 0.10000000000000003, "
        "0.0, 0.09999999999999998, 0.10000000000000003) ",
    ]
