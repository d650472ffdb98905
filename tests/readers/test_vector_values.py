"""What a vector file says is what is read: times, ids and every other property."""

import json
import zipfile
from datetime import UTC, date, datetime

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely

import geobatch as gb
from geobatch.errors import InputError
from geobatch.readers import geojson
from geobatch.readers.layers import read_layer
from geobatch.readers.table.source import read_points

POINT = {"type": "Point", "coordinates": [1, 2]}
JSON_FORMS = ["a.geojson", "a.json", "a.geojsonl", "a.geojsons", "a.geojson.zip", "a.geojsonl.zip"]


def save(path, text):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(f"inner/{path.stem}", text)
    else:
        path.write_text(text, "utf-8")
    return path


def write_json(path, features, **members):
    features = [{"type": "Feature", "geometry": POINT, "properties": {}} | f for f in features]
    if ".geojsonl" in path.name or ".geojsons" in path.name:
        start = "\x1e" * (".geojsons" in path.name)
        return save(path, "".join(f"{start}{json.dumps(feature)}\n" for feature in features))
    return save(path, json.dumps({"type": "FeatureCollection", "features": features, **members}))


def write_gpx(path, contents):
    points = (f'<trkpt lat="{50 + n / 1000}" lon="10">{c}</trkpt>' for n, c in enumerate(contents))
    start = '<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>'
    return save(path, f"{start}{''.join(points)}</trkseg></trk></gpx>")


def write_times(path, times):
    if ".gpx" in path.name:
        return write_gpx(path, (f"<time>{time}</time>" for time in times))
    if "json" in path.name:
        return write_json(path, [{"properties": {"timestamp": time}} for time in times])
    if path.suffix == ".kml":
        mark = "<Placemark><TimeStamp><when>{}</when></TimeStamp>{}</Placemark>"
        marks = (mark.format(t, "<Point><coordinates>1,2</coordinates></Point>") for t in times)
        return save(path, f"<kml><Document>{''.join(marks)}</Document></kml>")
    field = pa.field("timestamp", pa.string(), metadata={"GDAL:OGR:type": "DateTime"})
    schema = pa.schema([field, ("shape", pa.binary())])
    table = pa.table([times, [shapely.Point(1, 2).wkb] * len(times)], schema=schema)
    options = {"SPATIAL_INDEX": "NO", "geometry_name": "shape", "geometry_type": "Point"}
    pyogrio.write_arrow(table, path, crs="EPSG:4326", **options)
    return path


@pytest.mark.filterwarnings("ignore:Non-conformant content")
@pytest.mark.parametrize("name", ["a.gpx", "a.gpx.zip", "a.fgb", "a.gpkg", "a.kml", *JSON_FORMS])
@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (
            ["2024-03-31T01:59:50+01:00", "2024-03-31T06:45:00+05:45"],
            [datetime(2024, 3, 31, 0, 59, 50, 0, UTC), datetime(2024, 3, 31, 1, tzinfo=UTC)],
        ),
        (["2024-03-31T01:59:50"], [datetime(2024, 3, 31, 1, 59, 50)]),
        (["2024-03-31T01:59:50", "2024-03-31T03:00:00+02:00"], None),
    ],
    ids=["offsets", "local", "mixed"],
)
def test_an_offset_is_never_dropped(tmp_path, name, times, expected):
    path, column = write_times(tmp_path / name, times), "time" if "gpx" in name else "timestamp"
    assert read_points(path)[column].to_pylist() == (expected or times)
    if name in ("a.fgb", "a.gpkg", "a.geojson", "a.geojson.zip"):
        assert read_layer(path, keep=[column]).columns[column].to_pylist() == (expected or times)


def test_speed_is_steady_across_a_clock_change(tmp_path):
    times = [
        f"2024-03-31T{time}" for time in ("01:59:40+01:00", "01:59:50+01:00", "03:00:00+02:00")
    ]
    job = gb.TableJob(write_times(tmp_path / "a.gpx", times), features="geospatial_sdr")
    np.testing.assert_allclose(job.to_xarray().speed, 11.12, atol=0.01)


@pytest.mark.parametrize("name", JSON_FORMS)
def test_no_property_is_altered(tmp_path, monkeypatch, name):
    monkeypatch.setattr(geojson, "_BATCH_ROWS", 1)
    same = {
        "unsigned": [12345678901234567891, 12345678901234567892],
        "nineteen_digits": [2**63 + 5, 1],
        "day": ["2021-01-01", "2020-02-30"],
        "slashes": ["2020/01/02", "2020/01/03"],
        "score": ["24:10:61", "01:02:03"],
        "digits": ["12", "007"],
        "nul": ["a\0b", None],
        "number": [1, 0.1],
        "flag": [None, True],
    }
    changed = {
        "huge": ([1, 10**20 + 1], ["1", "100000000000000000001"]),
        "rounded": ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        "flag_or_number": ([True, 2], ["true", "2"]),
        "number_or_text": ([0.1, "a"], ["0.1", "a"]),
        "list_or_number": ([[1, 2], 3], ["[1, 2]", "3"]),
        "date": (["2020-02-29", None], [date(2020, 2, 29), None]),
        "fine": (["2020-01-01T00:00:00.123456", ""], [datetime(2020, 1, 1, 0, 0, 0, 123456), None]),
    }
    cases = {key: (values, values) for key, values in same.items()} | changed
    rows = [{"properties": {key: case[0][n] for key, case in cases.items()}} for n in (0, 1)]
    path, expected = write_json(tmp_path / name, rows), {k: case[1] for k, case in cases.items()}
    assert read_points(path).select(list(cases)).to_pydict() == expected
    if "geojsonl" not in name and "geojsons" not in name:
        columns = read_layer(path, keep=list(cases)).columns
        assert {key: column.to_pylist() for key, column in columns.items()} == expected


@pytest.mark.parametrize("name", JSON_FORMS)
@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([40, 40, 52], [40, 40, 52]),
        ([7, None, -1], [7, None, -1]),
        ([40, "a"], ["40", "a"]),
        ([10**19 + 1, 10**19 + 2], [10**19 + 1, 10**19 + 2]),
        ([0, 1, 2], None),
        ([None, None], None),
    ],
)
def test_ids_are_never_invented(tmp_path, name, ids, expected):
    path = write_json(tmp_path / name, [{} if key is None else {"id": key} for key in ids])
    assert read_points(path).to_pydict().get("id") == expected


def test_an_id_beside_a_property_of_that_name_is_kept_too(tmp_path):
    path = write_json(tmp_path / "a.geojson", [{"id": "node/5", "properties": {"id": 5}}])
    assert read_points(path).select(["feature_id", "id"]).to_pylist() == [
        {"feature_id": "node/5", "id": 5}
    ]


@pytest.mark.parametrize("characters", [1, 7, 2**20])
def test_shapes_and_the_crs_are_those_that_gdal_reads(tmp_path, monkeypatch, characters):
    monkeypatch.setattr(geojson, "_READ_CHARACTERS", characters)
    texts = [
        "POINT Z (1 2 3)",
        "LINESTRING (0 0, 1e-7 1)",
        "POLYGON ((0 0, 9 0, 9 9, 0 0), (5 1, 8 1, 8 4, 5 1))",
        "MULTIPOINT (1 2, 3 4)",
        "MULTILINESTRING Z ((0 0 1, 1 1 2), (2 2 3, 3 3 4))",
        "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)), ((5 5, 6 5, 6 6, 5 5)))",
        "GEOMETRYCOLLECTION (POINT (1 2), LINESTRING (0 0, 1 1))",
        "POLYGON EMPTY",
    ]
    shapes = [{"geometry": shape.__geo_interface__} for shape in shapely.from_wkt(texts)]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}
    path = write_json(tmp_path / "a.geojson", [*shapes, {"geometry": None}], crs=crs, step=1e-06)
    stored = read_points(path, centroids=True)["geometry"].to_pylist()
    assert list(shapely.from_wkb(stored)) == list(gpd.read_file(path).geometry)
    assert read_layer(path).crs == "EPSG:3857"


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(POINT),
        "\ufeff" + json.dumps({"type": "Feature", "properties": None, "geometry": POINT}),
        '{"geometryType": "esriGeometryPoint", "spatialReference": {"wkid": 4326}, "features":'
        '[{"attributes": {"a": 1}, "geometry": {"x": 1, "y": 2}}]}',
    ],
)
def test_json_that_is_no_feature_collection(tmp_path, text):
    table = read_points(save(tmp_path / "a.json", text))
    assert table.select(["lon", "lat"]).to_pylist() == [{"lon": 1, "lat": 2}]


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"geometry": {"type": "Point", "coordinates": ["1", "2"]}}, "is no GeoJSON geometry"),
        ({"geometry": {"type": "Circle", "coordinates": [1, 2]}}, "is no GeoJSON geometry"),
        ({"properties": 5}, "not laid out"),
        ({"geometry": POINT | {"crs": {"properties": {"name": "nowhere"}}}}, "not a known CRS"),
    ],
)
def test_broken_geojson_is_refused(tmp_path, feature, message):
    with pytest.raises(InputError, match=message):
        read_points(write_json(tmp_path / "a.geojson", [feature]))


def test_gpx_values_never_become_zero(tmp_path):
    inner = "<t:Extension>\n <t:hr>140</t:hr><t:temp>-1.5</t:temp></t:Extension>"
    first = f"<extensions>{inner}<code>007</code><serial>5000000000</serial></extensions>"
    contents = [f"<ele>05</ele><sat>few</sat><time>noon</time>{first}", "<ele/><sat>4</sat>"]
    table = read_points(write_gpx(tmp_path / "a.gpx", contents))
    assert table.drop_columns(table.column_names[:6]).drop_columns("geometry").to_pydict() == {
        "ele": [5, None],
        "time": ["noon", None],
        "sat": ["few", "4"],
        "t_hr": [140, None],
        "t_temp": [-1.5, None],
        "code": ["007", None],
        "serial": [5000000000, None],
    }
