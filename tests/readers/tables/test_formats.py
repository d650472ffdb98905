"""Parquet, workbooks, vector layers, geometry columns and data frames."""

import datetime
import io
import json
import pickle
import shutil

import dask.dataframe as dd
import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.readers import base
from geobatch.readers.table.source import read_points
from tests.tables import ROWS

PLAIN = pd.DataFrame(ROWS).drop(columns="valid")
POINTS = gpd.GeoDataFrame(
    PLAIN.drop(columns=["lon", "lat"]), geometry=gpd.points_from_xy(PLAIN.lon, PLAIN.lat), crs=4326
)


def assert_rows(table):
    for name, values in ROWS.items():
        assert table[name].to_pylist() == pytest.approx(values, abs=1e-9), name


@pytest.mark.parametrize("group", [3, 1000])
def test_parquet_rows_keep_their_order_whatever_the_row_groups(tmp_path, small_pieces, group):
    path, lat = tmp_path / "t.parquet", np.arange(100.0)
    pq.write_table(pa.table({"lon": lat, "lat": lat / 2}), path, row_group_size=group)
    assert read_points(path)["lon"].to_pylist() == lat.tolist()
    pq.write_table(pa.table({"lon": lat, "lat": lat}), path, row_group_size=group)
    with pytest.raises(InputError, match=r"t\.parquet, row 92: latitude 91 "):
        read_points(path)


def test_partition_folders_become_columns(tmp_path):
    frame = PLAIN.assign(year=[2019, 2019, 2020], zip=["007", "a/b", None])
    frame.to_parquet(tmp_path / "k=v" / "t", partition_cols=["year", "zip"])
    (tmp_path / "k=v/t/_SUCCESS").touch()
    for path in ("k=v/t", "k=v/t/**/*.parquet"):
        table = read_points(tmp_path / path)
        assert_rows(table)
        assert table.column_names[-3:] == ["price", "year", "zip"]
        assert table["year"].to_pylist() == [2019, 2019, 2020]
        assert table["zip"].to_pylist() == ["007", "a/b", None]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([1], pa.int8()), [2.5], [1, 2.5]),
        (pa.array([None], pa.float64()), ["x"], [None, "x"]),
        ([2**60 + 1], [2.5], None),
        (["x"], [1], None),
    ],
)
def test_types_that_differ_between_files(tmp_path, first, second, expected):
    for name, values in (("a", first), ("b", second)):
        pq.write_table(pa.table({"lon": [1], "lat": [2], "v": values}), tmp_path / f"{name}.pq")
    if expected:
        assert read_points(tmp_path)["v"].to_pylist() == expected
    else:
        with pytest.raises(InputError, match=r"'v' is .*a\.pq, but .*b\.pq"):
            read_points(tmp_path)


def test_odd_parquet_columns(tmp_path):
    pq.write_table(pa.table([["1,5"], ["2"], [3]], ["lon", "lat", "a"]), tmp_path / "t")
    assert read_points(tmp_path / "t", decimal=",")["lon"].to_pylist() == [1.5]
    pq.write_table(pa.table([[1], [2], [3]], ["lon", "lat", "lat"]), tmp_path / "t")
    with pytest.raises(InputError, match="several columns named 'lat'"):
        read_points(tmp_path / "t")


def test_a_folder_of_several_formats_is_refused(save, tmp_path):
    save("", "a.csv"), save("", "b.parquet")
    with pytest.raises(InputError, match="several formats"):
        read_points(tmp_path)


def workbook_bytes():
    PLAIN.to_excel(data := io.BytesIO(), index=False)
    return data.getvalue()


def zipped_shapefile(path):
    POINTS.to_file(path.parent / "inner")
    shutil.make_archive(path.with_suffix(""), "zip", path.parent / "inner")


WRITERS = {
    "wkb.parquet": POINTS.to_parquet,
    "native.parquet": lambda path: POINTS.to_parquet(path, geometry_encoding="geoarrow"),
    "mercator.parquet": POINTS.to_crs(3857).to_parquet,
    "bare.parquet": POINTS.to_wkb().to_parquet,
    "no_suffix": PLAIN.to_parquet,
    "text.xls": lambda path: PLAIN.to_csv(path, sep="\t", index=False),
    "workbook.csv": lambda path: path.write_bytes(workbook_bytes()),
    "wkt.csv": lambda path: POINTS.to_wkt().to_csv(path, index=False),
    "hex.csv": lambda path: POINTS.to_wkb(hex=True, byte_order=0).to_csv(path, index=False),
    "a.geojson": POINTS.to_file,
    "a.gpkg": POINTS.to_crs(3857).to_file,
    "key.gpkg": lambda path: POINTS.to_file(path, FID="id"),
    "a.shp": POINTS.to_file,
    "a.zip": zipped_shapefile,
    "a.xlsx": lambda path: PLAIN.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_rows(read_points(tmp_path / name))


@pytest.mark.parametrize("name", ["wkb.parquet", "a.geojson", "a.gpkg", "a.shp", "a.zip", "a.xlsx"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=name):
        read_points(path)


def test_geojson_keeps_feature_ids_and_null_shapes(save):
    features = [
        {"type": "Feature", "id": 70, "properties": {"a": "007"}, "geometry": None},
        {
            "type": "Feature",
            "id": 9,
            "properties": {},
            "geometry": {"type": "Point", "coordinates": [1, 2, 3]},
        },
    ]
    text = json.dumps({"type": "FeatureCollection", "features": features})
    columns = read_points(save(text, "a.geojson")).to_pydict()
    assert [columns[key] for key in ("id", "a", "valid")] == [[70, 9], ["007", None], [False, True]]


def test_layers_and_a_lacking_crs_need_an_option(tmp_path):
    for layer in "ab":
        POINTS.to_file(tmp_path / "t.gpkg", layer=layer)
    with pytest.raises(InputError, match="several layers: a, b"):
        read_points(tmp_path / "t.gpkg")
    assert_rows(read_points(tmp_path / "t.gpkg", layer="b"))
    POINTS.to_file(tmp_path / "t.shp")
    (tmp_path / "t.prj").unlink()
    with pytest.raises(InputError, match="Give `crs`"):
        read_points(tmp_path / "t.shp")
    assert_rows(read_points(tmp_path / "t.shp", crs=4326))


def test_shapes_are_placed_only_on_request(read):
    content = 'id,WKT\n1,POINT EMPTY\n2,SRID=4326;POINT (1 2)\n3,"LINESTRING (0 0, 4 2)"\n4,\n'
    with pytest.raises(InputError, match=r"line 4: WKT is a LineString.*`centroids`"):
        read(content)
    np.testing.assert_equal(
        read(content, centroids=True)["lon"].to_pylist(), [np.nan, 1, 2, np.nan]
    )
    with pytest.raises(InputError, match="3857"):
        read(content.replace("4326", "3857"), centroids=True)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_keeps_types_and_names_its_own_rows(tmp_path):
    day, noon = datetime.date(2024, 1, 31), datetime.datetime(2024, 2, 1, 12)
    rows = [
        ["Plants"],
        [],
        ["Lon", "Lat", "code", "zip", "day", "time", "open", "size"],
        [1, "2,5", "1.10", "00501", day, day, True, 1.234],
        [],
        [3, " ", "12", 10027, None, noon, False, " "],
    ]
    path = workbook(tmp_path / "a.xlsx", notes=[["About"]], data=rows)
    columns = read_points(path).to_pydict()
    np.testing.assert_equal(columns["lat"], [2.5, np.nan])
    assert {key: columns[key] for key in rows[2][2:]} == {
        "code": ["1.10", "12"],
        "zip": ["00501", "10027"],
        "day": [day, None],
        "time": [datetime.datetime(2024, 1, 31), noon],
        "open": [True, False],
        "size": [1.234, None],
    }
    workbook(path, data=[[], *([None, *row] for row in rows)])
    np.testing.assert_equal(read_points(path).to_pydict(), columns)
    workbook(path, good=rows, bad=[*rows, [1, 425.246]])
    with pytest.raises(InputError, match="several sheets: 'good', 'bad'"):
        read_points(path)
    with pytest.raises(InputError, match=r"sheet 'bad', row 7: latitude 425\.246"):
        read_points(path, layer="bad")


FRAMES = {
    "pandas": PLAIN,
    "index": PLAIN.set_index("id"),
    "geopandas": POINTS.to_crs(3857),
    "shapely objects": PLAIN.drop(columns=["lon", "lat"]).assign(
        geom=pd.Series(list(POINTS.geometry), dtype=object)
    ),
    "dask": dd.from_pandas(PLAIN, npartitions=3),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_data_frames(frame):
    assert_rows(read_points(frame))


def test_a_frame_names_its_bad_row_and_keeps_mixed_objects(small_pieces):
    frame = pd.DataFrame({"lon": 1.0, "lat": np.arange(92.0), 7: [1, "a", None, 2.5] * 23})
    with pytest.raises(InputError, match=r"The data frame, iloc\[91\]: latitude 91"):
        read_points(frame)
    assert read_points(frame[:4])["7"].to_pylist() == ["1", "a", None, "2.5"]
    with pytest.raises(InputError, match="The data frame has no rows"):
        read_points(frame[:0])
    with pytest.raises(SettingsError, match="Give paths, or a frame"):
        read_points(np.zeros((2, 2)))


def test_a_frame_is_the_same_job_until_anything_in_it_changes():
    def fingerprint(frame):
        return gb.TableJob(frame, features="wrap").recipe().fingerprint

    changed = [
        POINTS.set_geometry(POINTS.translate(1e-9)),
        POINTS.set_crs(4269, allow_override=True),
        POINTS.rename(columns={"id": "key"}),
        POINTS.set_index(POINTS.index.astype(str)),
        POINTS[::-1],
    ]
    assert fingerprint(pickle.loads(pickle.dumps(POINTS))) == fingerprint(POINTS)
    assert len(set(map(fingerprint, [POINTS, *changed]))) == 1 + len(changed)


def test_what_pandas_means_survives_in_memory_and_in_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_ROWS", 2)
    months = pd.PeriodIndex(["2020-01", None, "1969-12"], freq="M")
    table = pd.DataFrame({"lon": 1, "lat": 2, "month": months}, pd.RangeIndex(9, 3, -2, name="id"))
    table.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    for source in (table, tmp_path / "a.parquet"):
        columns = read_points(source).to_pydict()
        assert (columns["id"], columns["month"]) == ([9, 7, 5], ["2020-01", None, "1969-12"])
    bands = read_points(table.assign(band=pd.cut([1, 5, 2], [0, 2, 9])))["band"]
    assert bands.to_pylist() == ["(0, 2]", "(2, 9]", "(0, 2]"]


def test_a_geopackage_keeps_the_users_own_fids(tmp_path):
    POINTS[:2].assign(fid=[17, 900]).to_file(tmp_path / "own.gpkg")
    POINTS.to_file(tmp_path / "counted.gpkg")
    assert read_points(tmp_path / "own.gpkg")["fid"].to_pylist() == [17, 900]
    assert "fid" not in read_points(tmp_path / "counted.gpkg").column_names
