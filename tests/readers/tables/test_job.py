"""The table job from end to end, and the export of its store."""

import datetime as dt
import decimal
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
import xarray as xr

import geobatch as gb
from geobatch.errors import InputError, StoreError
from geobatch.query.tabulating import tables
from geobatch.runtime.cluster import connect
from geobatch.store import writing
from tests.tables import CLEAN, ROWS

WRAP = gb.encoder("wrap")


@pytest.fixture(scope="module")
def client():
    with connect(workers=2) as connected:
        yield connected


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def run(client, out):
    def start(path, features=WRAP, **settings):
        job = gb.TableJob(path, features=features, **settings)
        return job.run(out, client=client, progress=False, overwrite=True).load()

    return start


def exported(out):
    return pa.concat_tables(tables(gb.open(out)))


def test_row_i_is_input_row_i_across_parts_and_blocks(
    run, out, save, cli, small_blocks, monkeypatch
):
    monkeypatch.setattr("geobatch.readers.base.BATCH_BYTES", 20_000)
    monkeypatch.setattr("geobatch.readers.spill.BATCH_ROWS", 100)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"lon": random.uniform(-180, 180, 2000), "lat": random.uniform(-9, 9, 2000)}
    )
    frame = frame.assign(name=[f"n{row}" for row in frame.index])
    frame.loc[5, "lat"] = np.nan
    features = {"wrap": WRAP, "h": gb.encoder("spherical_harmonics", degrees=4)}
    path = save(frame.to_csv(index=False))
    ds = run(path, features, **small_blocks)
    for name, encoder in features.items():
        np.testing.assert_array_equal(ds[name], encoder.encode(lon=frame.lon, lat=frame.lat))
    assert ds.name.values.tolist() == frame.name.tolist()
    assert np.flatnonzero(~ds.valid).tolist() == [5]
    xr.testing.assert_equal(ds, xr.open_zarr(out))
    xr.testing.assert_equal(ds, gb.TableJob(path, features=features).to_xarray())
    assert cli("verify", out)[0] == 0


def test_the_summary_tells_what_was_used(save):
    content = "Lng;Lat;day\n1,5;2;1.2.2024\n0;0;2.2.2024\n;;3.2.2024\n;;\n3;99;\n190;1;\n"
    report = gb.TableJob(save(content), features=WRAP, on_invalid="mask").plan()
    assert report.summary == {
        "rows": 5,
        "read as": "utf-8, with ';' between fields",
        "coordinates": "Lng, Lat",
        "bounds": [-170, 0, 1.5, 2],
        "missing rows": 1,
        "masked rows": 1,
        "rows at (0, 0)": 1,
        "longitudes wrapped into ±180": 1,
        "blank rows left out": 1,
        "renamed": "Lat as Lat_input",
        "numbers or dates kept as text, as written": "day",
    }


UTC_NOON = dt.datetime(2024, 1, 31, 12, tzinfo=dt.UTC)
# The first cell fills many parts. Only the last part has the other one.
CELLS = {
    "zip": (["10027", "00501"], ["10027", "00501"]),
    "id": (["9007199254740993", ""], [9007199254740993, None]),
    "huge": (["1", "18446744073709551615"], [1, 2**64 - 1]),
    "count": (["-3", "NA"], [-3, None]),
    "price": (["7", "7.25"], [7.0, 7.25]),
    "precise": (["0.1", "0.30000000000000004"], [0.1, 0.30000000000000004]),
    "id or price": (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
    "version": (["1.10", "1.2b"], ["1.10", "1.2b"]),
    "zero": (["-0", "x"], ["-0", "x"]),
    "phone": (["4420", "+4420"], ["4420", "+4420"]),
    "country": (["NA", "日本 🗾"], ["NA", "日本 🗾"]),
    "late": (["", "x"], [None, "x"]),
    "open": (["TRUE", ""], [True, None]),
    "day": (["2024-01-31", ""], [UTC_NOON.date(), None]),
    "old": (["2024-01-31", "1066-10-14"], ["2024-01-31", "1066-10-14"]),
    "when": (["2024-01-31T12:00:00Z", "2024-01-31 17:30:00+05:30"], [UTC_NOON] * 2),
    "zone or not": (["2024-01-31T12:00Z", "2024-01-31T12:00"],) * 2,
}


@pytest.mark.parametrize("step", [1, -1])
def test_a_type_does_not_depend_on_which_part_comes_first(run, out, save, small_pieces, step):
    picks = ([0] * 8 + [1])[::step]
    lines = [",".join(["1", "2", *(cells[n] for cells, _ in CELLS.values())]) for n in picks]
    ds = run(save("\n".join([",".join(["lon", "lat", *CELLS]), *lines])))
    table = exported(out)
    for name, (_, values) in CELLS.items():
        expected = [values[n] for n in picks]
        assert table[name].to_pylist() == expected, name
        assert list(map(type, table[name].to_pylist())) == list(map(type, expected)), name
    last = picks.index(1)
    assert ds["id"].values[1] == 9007199254740993
    assert ds["id_missing"][last]
    assert ds[["count", "day", "open"]].isel(row=last).isnull().to_dataarray().all()


def test_a_number_with_the_other_mark_is_not_guessed(run, save):
    ds = run(save("lon;lat;people;size;depth\n1,5;2,5;1.234;1,234;0.25\n"))
    assert [ds[name].item() for name in ("people", "size", "depth")] == ["1.234", 1.234, 0.25]


def test_typed_columns_come_back_as_they_were(run, out, tmp_path):
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "big": pa.array([2**64 - 1, None], pa.uint64()),
        "single": pa.array([0.1, None], pa.float32()),
        "money": pa.array([decimal.Decimal("1234.56"), None], pa.decimal128(9, 2)),
        "exact": pa.array([decimal.Decimal("1234567890123456789.01"), None], pa.decimal128(30, 2)),
        "text": ["", None],
        "bytes": [b"\0\xff", None],
        "flag": [True, False],
        "stamp": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Paris")),
        "far": pa.array([dt.datetime(9999, 12, 31), None], pa.timestamp("ms")),
        "ancient": [dt.date(1066, 10, 14), None],
        "clock": pa.array([dt.time(12, 30), None], pa.time32("ms")),
        "span": pa.array([90, None], pa.duration("ms")),
        "nothing": pa.nulls(2),
        "a/b": [1, 2],
        "wrap": [3, 4],
        "Row": [5, 6],
        "..": [7, 8],
        "": [9, 0],
    }
    others = {
        "valid": ["y", "n"],
        "tags": [["a"], None],
        "kind": pa.array("xy").dictionary_encode(),
    }
    table = pa.table({"lon": [1, 2], "lat": [3, 4], **columns, **others})
    pq.write_table(table, tmp_path / "t.parquet")
    ds = run(tmp_path / "t.parquet")
    back = exported(out)
    for name in filter(None, columns):
        assert back[name].equals(table[name]), name
    assert [back[name].to_pylist() for name in ("valid_input", "tags", "kind")] == [
        ["y", "n"],
        ['["a"]', None],
        ["x", "y"],
    ]
    assert ds["a_b"].attrs["original_name"] == "a/b"
    np.testing.assert_array_equal(back["wrap_sin_lon"], ds["wrap"][:, 0])


def test_the_command_exports_geoparquet(cli, out, tmp_path):
    frame = gpd.GeoDataFrame({"id": [2**60 + 1]}, geometry=[shapely.Point(1e5, 2e5)], crs=3857)
    frame.to_parquet(tmp_path / "in.parquet")
    assert cli("table", tmp_path / "in.parquet", "-e", "wrap", "-o", out)[0] == 0
    assert cli("export", out, "-o", tmp_path / "back.parquet")[0] == 0
    back = gpd.read_parquet(tmp_path / "back.parquet")
    assert back.crs == frame.crs
    assert (back.id[0], back.geometry[0]) == (frame.id[0], frame.geometry[0])


def test_shapes_on_a_plane_feed_the_shape_encoders(run, out, save, cli):
    shapes = ["POINT (500 200)", "POLYGON ((0 0, 900 0, 900 900, 0 0))", None, "POINT EMPTY"]
    geometry = shapely.from_wkt(shapes)
    features = [
        gb.encoder(name, region=(0, 0, 1000, 1000), resolution=250) for name in ("mpp", "div")
    ]
    text = pd.DataFrame({"id": range(4), "wkt": shapes}).to_csv(index=False)
    for source in (save(text), gpd.GeoDataFrame(geometry=geometry)):
        ds = run(source, features)
        for encoder in features:
            np.testing.assert_array_equal(ds[encoder.name], encoder.encode(geometry=geometry))
        assert ds.valid.values.tolist() == [True, True, False, True]
        assert np.isnan(ds.lon).all()
        assert cli("verify", out)[0] == 0


def test_other_inputs_come_from_columns(run, out, save, cli):
    features = [gb.encoder("sinusoidal", column="price"), gb.encoder("coordinate_sdr")]
    path = save("price,a,b,r\n7,1,2,2\n,3,4,3\n")
    ds = run(path, features, columns={"coordinates": ["a", "b"], "radius": "r"})
    np.testing.assert_array_equal(ds.sinusoidal, features[0].encode(price=[7, np.nan]))
    expected = features[1].encode(coordinates=[[1, 2], [3, 4]], radius=[2, 3])
    np.testing.assert_array_equal(ds.coordinate_sdr, expected)
    assert exported(out)["price"].to_pylist() == [7, None]
    assert cli("verify", out)[0] == 0
    with pytest.raises(InputError, match="line 3: price is 'free'"):
        run(save("price\n7\nfree\n"), features[0])


def test_encoders_are_fitted_to_the_whole_table(run, small_pieces):
    frame = pd.DataFrame({"lon": np.arange(30.0) ** 1.5, "lat": np.arange(30.0)})
    encoder = gb.encoder("buckets", bins=3, strategy="quantile")
    expected = encoder.fit_encode(lon=frame.lon, lat=frame.lat)
    np.testing.assert_array_equal(run(frame, encoder).buckets, expected)


DEGREE = np.radians(6_371_008.8)


@pytest.mark.parametrize("rows", [1, 3, 100])
def test_speed_is_derived_for_each_track_across_parts(run, monkeypatch, rows):
    monkeypatch.setattr("geobatch.readers.base.BATCH_ROWS", rows)
    fixes = [
        ("a", 179.5, 0, DEGREE / 10_000),  # takes the second's
        ("b", 0, 0, np.nan),  # and so does this one
        ("c", 5, 0, np.nan),  # alone
        ("b", 1, 0, np.nan),  # no time has passed
        ("a", np.nan, 5_000, np.nan),
        ("a", -179.5, 10_000, DEGREE / 10_000),
        ("b", 3, 40_000, DEGREE / 20_000),
        ("a", -179, 9_000, np.nan),  # time runs backward
        ("a", -178, 39_000, DEGREE / 30_000),
    ]
    frame = pd.DataFrame(fixes, columns=["track", "lon", "time", "expected"]).assign(lat=0.0)
    encoder = gb.encoder("geospatial_sdr")
    ds = run(frame, encoder, time_unit="s")
    np.testing.assert_allclose(ds.speed, frame.expected, rtol=1e-12)
    codes = encoder.encode(lon=frame.lon, lat=frame.lat, speed=ds.speed)
    np.testing.assert_array_equal(ds.geospatial_sdr, codes)


def test_times_for_speed_are_never_guessed(run, save):
    content = "lon,lat,time\n0,0,{}\n0,1,{}\n"
    ds = run(
        save(content.format("2024-01-31T00:00:00Z", "2024-01-31 02:00+01:00")), "geospatial_sdr"
    )
    np.testing.assert_allclose(ds.speed, DEGREE / 3600)
    for times, message in (((0, 1000), "`time_unit`"), (("1/2/2024", "2/2/2024"), "line 2: time")):
        with pytest.raises(InputError, match=message):
            run(save(content.format(*times)), "geospatial_sdr")


def test_gpx_tracks_need_no_option(run, save):
    point = '<trkpt lon="0" lat="{}"><time>2024-01-31T0{}:00:00Z</time></trkpt>'.format
    tracks = (point(0, 0) + point(1, 1), point(50, 2) + point(51, 4))
    body = "".join(f"<trk><trkseg>{track}</trkseg></trk>" for track in tracks)
    ds = run(save(f'<gpx version="1.1" creator="x">{body}</gpx>', "a.gpx"), "geospatial_sdr")
    np.testing.assert_allclose(ds.speed, DEGREE / np.array([3600, 3600, 7200, 7200]))
    assert "hdop" not in ds


def test_the_example_pipeline(cli, save, tmp_path):
    save(CLEAN, "data/listings.csv")
    pipeline = shutil.copy(Path(__file__).parents[3] / "pipelines/table_features.toml", tmp_path)
    assert cli("run", pipeline, "-o", tmp_path / "out.zarr")[0] == 0
    ds = gb.open(tmp_path / "out.zarr")
    assert set(ds.data_vars) == {"harmonics", "multiscale", "valid", "id", "price"}
    assert ds.harmonics.shape == (3, 100)


def test_a_bad_row_leaves_nothing_behind(cli, save, out):
    status, _, message = cli("table", save(CLEAN.replace("51.5", "515")), "-e", "wrap", "-o", out)
    assert status
    assert "line 4: latitude 515" in message
    assert not out.exists()


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_resume_reads_nothing_again_and_notices_a_change(
    client, out, save, monkeypatch, as_frame
):
    def start(content):
        source = pd.read_csv(save(content)) if as_frame else path
        return gb.TableJob(source, features=WRAP).run(out, client=client, progress=False)

    def interrupt(*_):
        raise StoreError("interrupted")

    path = save(CLEAN)
    with monkeypatch.context() as patch:
        patch.setattr(writing, "commit", interrupt)
        with pytest.raises(StoreError, match="interrupted"):
            start(CLEAN)
    monkeypatch.setattr("geobatch.readers.table.staging.check", interrupt)
    assert start(CLEAN).lon.values.tolist() == ROWS["lon"]
    save(changed := CLEAN.replace("51.5", "51.55"))
    with pytest.raises(StoreError, match=r"another value for path|has changed"):
        start(changed)


def test_remote_input_and_output(client, s3, http_server, save, tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "t.parquet")
    urls = [
        s3.upload(save(CLEAN)),
        s3.upload(tmp_path / "t.parquet"),
        f"{http_server.url}/points.csv",
    ]
    job = gb.TableJob(urls[::2], features=WRAP)
    ds = job.run(f"{s3.url}/out.zarr", client=client, progress=False)
    assert ds.name.values.tolist() == ROWS["name"] * 2
    assert gb.TableJob(urls[1], features=WRAP).plan().summary["rows"] == 3


def test_csv_and_parquet_jobs_import_neither_xarray_nor_shapely(save, tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "t.parquet")
    code = (
        "import sys, geobatch as gb, geobatch.io as io\n"
        "gb.TableJob(sys.argv[2:], features='wrap').write(io.locate(sys.argv[1]))\n"
        "assert not {'xarray', 'shapely'} & set(sys.modules)"
    )
    paths = tmp_path / "out.zarr", save(CLEAN + "4,,,,\n"), tmp_path / "t.parquet"
    subprocess.run([sys.executable, "-c", code, *paths], check=True)
