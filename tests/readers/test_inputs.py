"""Whatever a table job reads, from a file or from memory, also serves as a mask, map or lookup."""

import gzip
import io
import json
import zipfile

import dask.dataframe as dd
import duckdb
import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import shapely
import xarray as xr

import geobatch as gb
from geobatch.errors import InputError, SettingsError, StoreError
from geobatch.readers.layers import read_layer
from geobatch.readers.table.source import read_points
from geobatch.store.recipe import Recipe
from geobatch.store.upgrade import upgrade
from tests.maps import tiled
from tests.processes import shard_times

BOXES = [shapely.box(9, 47, 9.001, 47.001), shapely.box(11.2, 47.2, 11.201, 47.201)]
AREAS = gpd.GeoDataFrame({"use": ["town", "farm"], "people": [52, 3]}, geometry=BOXES, crs=4326)
MERCATOR, WKT, WKB = AREAS.to_crs(3857), pd.DataFrame(AREAS.to_wkt()), pd.DataFrame(AREAS.to_wkb())
INSIDE = {"lon": [11.2005, 9.0005], "lat": [47.2005, 47.0005]}


def ewkb(frame, srid):
    return shapely.to_wkb(shapely.set_srid(np.asarray(frame.geometry), srid), include_srid=True)


def records():
    shapes = [shapely.geometry.mapping(box) for box in BOXES]
    return WKT.assign(geometry=shapes).to_dict("records")


def features():
    return "\n".join(map(json.dumps, AREAS.iterfeatures())).encode()


def in_parts(path):
    path.mkdir()
    AREAS[:1].to_parquet(path / "0.parquet"), AREAS[1:].to_parquet(path / "1.parquet")


FILES = {
    "a.kml": AREAS.to_file,
    "a.csv": lambda path: WKT.to_csv(path, index=False),
    "a.xlsx": lambda path: WKT.to_excel(path, index=False),
    "a.feather": MERCATOR.to_feather,
    "a.jsonl": lambda path: WKT.to_json(path, orient="records", lines=True),
    "a.json": lambda path: path.write_text(json.dumps(records())),
    "features.jsonl.gz": lambda path: path.write_bytes(gzip.compress(features())),
    "srid.parquet": lambda path: WKB.assign(geometry=ewkb(MERCATOR, 3857)).to_parquet(path),
    "parts": in_parts,
}
FRAMES = {
    "geopandas": lambda: MERCATOR,
    "pandas": lambda: WKT,
    "objects with an SRID": lambda: WKT.assign(
        geometry=pd.Series(list(shapely.from_wkb(ewkb(MERCATOR, 3857))), dtype=object)
    ),
    "dask": lambda: dd.from_pandas(WKT, 2),
    "polars": lambda: pl.DataFrame(WKB.to_dict("list")),
    "geoarrow wkb": MERCATOR.to_arrow,
    "geoarrow": lambda: MERCATOR.to_arrow(geometry_encoding="geoarrow"),
    "one-off stream": lambda: pa.table(WKB).to_reader(),
    "duckdb": lambda: (
        duckdb.connect()
        .from_arrow(pa.table(pd.DataFrame(MERCATOR.to_wkt(rounding_precision=-1))))
        .select("use, people, ST_SetCRS(geometry::GEOMETRY, 'EPSG:3857') AS shape")
    ),
}


@pytest.mark.parametrize("form", [*FILES, *FRAMES])
def test_every_form_is_a_table_a_mask_a_map_and_a_lookup(form, tmp_path):
    if form in FILES:
        FILES[form](tmp_path / form)
    data = FRAMES.get(form, lambda: tmp_path / form)

    table = gb.TableJob(data(), centroids=True, features="wrap").to_xarray()
    np.testing.assert_allclose(table.lon, INSIDE["lon"][::-1])
    assert list(table.people.values) == [52, 3]
    grid = gb.GridJob(resolution=1, bounds=(8.5, 46.5, 12.5, 47.5), mask=data(), features="wrap")
    assert grid.to_xarray().wrap[0].notnull().values.tolist() == [[True, False, True, False]]
    assert set(tiled(data(), class_column="use").kind) == {"town", "farm"}
    lookup = gb.encoder("region_lookup", path=data(), columns=["people", "use"])
    assert lookup.encode(**INSIDE).tolist() == [[3, 1, 0], [52, 0, 1]]


def test_points_in_columns_are_a_map(tmp_path):
    (path := tmp_path / "wells.csv").write_text("lat,N/S,lon,E/W\n47,S,9,W\n,,,\n47,S,9.1,W\n")
    assert [shape.wkt for shape in read_layer(path).shapes] == [
        "POINT (-9 -47)",
        "POINT (-9.1 -47)",
    ]
    assert list(tiled(path).source_id) == ["wells/1", "wells/0"]


def test_the_rows_of_a_frame_are_counted_across_its_parts():
    assert set(tiled(dd.from_pandas(WKT, 2)).source_id) == {"frame/0", "frame/1"}


def test_a_layer_with_a_wrong_checksum_is_refused(tmp_path):
    table = pa.table(WKB)
    pq.write_table(
        table, path := tmp_path / "a.parquet", compression=None, write_page_checksum=True
    )
    path.write_bytes(path.read_bytes().replace(b"town", b"down", 1))
    with pytest.raises(InputError, match="checksum"):
        read_layer(path, keep="use")


def test_a_bad_shape_is_named_by_its_line(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,wkt\n1,POINT (1 2)\n2,POINT (1\n")
    with pytest.raises(InputError, match="line 3: wkt is 'POINT"):
        read_layer(path)


def test_srids_in_a_layer_must_agree():
    with pytest.raises(InputError, match="mixes shapes"):
        read_layer(pd.DataFrame({"geom": [*ewkb(MERCATOR, 3857), *ewkb(AREAS, 4326)]}))
    labelled = pa.table(AREAS.to_arrow())
    labelled = labelled.set_column(2, labelled.field(2), [list(ewkb(MERCATOR, 3857))])
    with pytest.raises(InputError, match="SRID 3857, but the file"):
        read_layer(labelled)
    assert read_layer(labelled, crs=3395, override_crs=True).crs == "EPSG:3395"
    assert read_layer(shapely.from_wkb(ewkb(MERCATOR, 3857)[0])).crs == "EPSG:3857"
    # GeoPandas leaves the old SRID on shapes that it transforms.
    moved = gpd.GeoSeries.from_wkb(ewkb(MERCATOR, 3857), crs=3857).to_crs(4326)
    assert read_layer(moved).crs == "EPSG:4326"


def test_crs_has_one_meaning(tmp_path):
    def lookup(path, **options):
        encoder = gb.encoder("region_lookup", path=path, columns="people", **options)
        return encoder.encode(**INSIDE).ravel().tolist() == [3, 52]

    def table(path, **options):
        return np.allclose(read_points(path, centroids=True, **options)["lon"], INSIDE["lon"][::-1])

    MERCATOR.set_crs(4326, allow_override=True).to_file(wrong := tmp_path / "wrong.gpkg")
    MERCATOR.to_file(right := tmp_path / "right.shp")
    for read in (lookup, table):
        with pytest.raises(InputError, match="declares the CRS EPSG:4326, but `crs` is EPSG:3857"):
            read(wrong, crs=3857)
        assert read(wrong, crs=3857, override_crs=True)
        assert read(right, crs=3857)
        assert read(MERCATOR.set_crs(None, allow_override=True), crs=3857)


def test_an_earlier_table_job_with_a_crs_is_still_the_same_job(tmp_path, monkeypatch):
    settings = {"path": "a.gpkg", "crs": "EPSG:3857"}
    recipe = upgrade({"job": "table", "inputs": {}, "settings": settings})
    assert recipe["settings"] == settings | {"override_crs": True}

    job = gb.TableJob(pd.DataFrame({"x": [1e5], "y": [2e5]}), crs=3857, features="wrap")
    job.run(store := tmp_path / "a.zarr")
    [file] = store.glob("_geobatch/*/recipe.json")
    stored = json.loads(file.read_text())
    stored["settings"]["override_crs"] = True
    file.write_text(json.dumps(stored | {"revision": 1}))
    monkeypatch.setattr(Recipe, "has_built", lambda *_: False)  # as its fingerprint was another
    before = shard_times(store)
    job.run(store)
    assert shard_times(store) == before


def test_a_stream_is_the_same_job_however_its_rows_lie_in_memory():
    def fingerprint(frame):
        return gb.TableJob(frame, features="wrap").recipe().fingerprint

    whole = pl.DataFrame({"lon": [1.0, None, 3], "lat": 2, "name": ["a" * 20, "b" * 20, None]})
    hidden = whole.with_columns(
        pl.when(pl.col("lon").is_not_null()).then(pl.col("lon").fill_null(7))
    )
    parts = pl.concat([whole[:1], whole[1:]], rechunk=False)
    assert fingerprint(whole) == fingerprint(parts) == fingerprint(hidden)
    assert fingerprint(whole) != fingerprint(whole.reverse())


def test_encoders_take_frames_and_their_stores_need_them_no_more(tmp_path):
    def job(areas):
        features = {
            "area": gb.encoder("region_lookup", path=areas, columns="people"),
            "near": gb.encoder("radial_counts", path=pl.DataFrame(INSIDE), radii=[10, 1e6]),
        }
        return gb.TableJob(pa.table({"lon": [9.0005], "lat": [47.0005]}), features=features)

    stored = job(AREAS).run(store := tmp_path / "a.zarr")
    assert (stored.area.values.tolist(), stored.near.values.tolist()) == ([[52]], [[1, 2]])
    assert stored.geobatch.encoder("area").encode(**INSIDE).tolist() == [[3], [52]]
    assert gb.verify(store)
    job(AREAS.copy()).run(store)
    with pytest.raises(StoreError, match="different job"):
        job(AREAS.assign(people=1)).run(store)


def test_queries_take_files_and_streams_and_sample_has_a_tables_options(cli, tmp_path):
    grid = gb.GridJob(resolution=1, bounds=(8, 46, 12, 48), features="wrap")
    stored = grid.run(store := tmp_path / "a.zarr").geobatch
    WKT.to_csv(path := tmp_path / "areas.csv", sep="!", index=False)
    MERCATOR.to_file(layer := tmp_path / "areas.gpkg")
    expected = stored.sample(**INSIDE).wrap.values
    np.testing.assert_array_equal(stored.sample(pl.DataFrame(INSIDE)).wrap, expected)
    for areas in (layer, MERCATOR.to_arrow()):
        np.testing.assert_allclose(stored.zonal_mean(areas).wrap, expected[::-1], rtol=1e-6)

    options = "--delimiter", "!", "--centroids", "--keep", "use,people"
    status, out, _ = cli("sample", store, path, *options)
    table = pd.read_csv(io.StringIO(out))
    assert (status, list(table.columns[:2])) == (0, ["use", "people"])
    np.testing.assert_allclose(table.filter(like="wrap"), expected[::-1], rtol=1e-6)


def test_a_duckdb_relation_keeps_its_types():
    rows = duckdb.connect().sql("SELECT 1.5 lon, 2.25 lat, 'a' AS name, [1] AS list, NULL AS gap")
    assert read_points(rows).to_pylist() == [
        {"lon": 1.5, "lat": 2.25, "valid": True, "name": "a", "list": [1], "gap": None}
    ]


def test_a_job_shows_none_of_its_sources_methods():
    inner = {"stage", "spill_frame", "table_files", "mask_rings", "partition", "source_files"}
    assert not inner & {name for job in (gb.TableJob, gb.GridJob, gb.TileJob) for name in dir(job)}


# Each column as JSON spells it, and as it must be read.
VALUES = {
    "code": (['"007"', '"12"'], ["007", "12"]),
    "Code": (["7", "null"], [7, None]),
    "id": (["18446744073709551615", "1"], [2**64 - 1, 1]),
    "huge": (["123456789012345678901234567890", "1"], ["123456789012345678901234567890", "1"]),
    "mixed": (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
    "real": (["0.1", "1e22"], [0.1, 1e22]),
    "vast": (["1e100", "1.5e16"], [1e100, 1.5e16]),
    "it's": (["1", "2.5"], [1.0, 2.5]),
    "flag": (["true", "false"], [True, False]),
    "day": (['"2024-01-31"', '"NA"'], ["2024-01-31", "NA"]),
    "a/b.c~": (['"é"', "2"], ["é", "2"]),
    "tags": (['{"a":[1]}', "null"], ['{"a":[1]}', None]),
}
ROWS = [
    '{"lon": 1.5, "lat": "2", '
    + ", ".join(f'"{key}": {cells[row]}' for key, (cells, _) in VALUES.items())
    + ', "late": 3' * row
    + "}"
    for row in range(2)
]
LINES, ARRAY = "\n".join(ROWS), f"[{', '.join(ROWS)}]"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.json", LINES.encode("utf-8-sig")),
        ("a.jsonl.zst", pa.compress(LINES.encode(), "zstd", asbytes=True)),
        ("a.json", ARRAY.encode("utf-16")),
        ("no_suffix", ARRAY.encode()),
        ("a.ndjson.gz", gzip.compress(LINES.encode(), mtime=0)),
    ],
    ids=range(6),
)
def test_json_values_are_not_altered(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    table = read_points(tmp_path / name)
    found = {f.metadata[b"original_name"].decode(): table[f.name].to_pylist() for f in table.schema}
    assert {key: found[key] for key in VALUES} == {key: own for key, (_, own) in VALUES.items()}
    assert (found["late"], table["lat"].to_pylist()) == ([None, 3], [2, 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES[:-9], "JSON is broken or cut short"),
        (ARRAY[:-1], "JSON is broken or cut short"),
        (f"[{ROWS[0]},\n ", "JSON is broken or cut short"),
        ("[[1, 2]]", "no list of records"),
        ("[]", "It is empty"),
        ('{"lon": 1, "lat": 2}\n{"lon": 1, "lat": 91}', "record 2: latitude 91"),
    ],
    ids=range(6),
)
def test_bad_json_is_refused(content, message, tmp_path):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_points(tmp_path / "a.json")


@pytest.mark.parametrize(
    "first",
    [
        {"id": 1, "geometry": "POINT (1 2)"},
        {"id": 1, "geometry": {"type": "Point", "coordinates": [1, 2]}},
        {"type": "feature", "lon": 1, "lat": 2},
    ],
)
@pytest.mark.filterwarnings("error")
def test_records_that_resemble_geojson_keep_all_their_keys(first, tmp_path):
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [first, first | {"z": 3}])))
    table = read_points(path)
    assert (table["lat"].to_pylist(), table["z"].to_pylist()) == ([2, 2], [None, 3])


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        (pl.Categorical, "a"),
        (pl.Enum(["b", "a"]), "a"),
        (pl.Array(pl.String, 1), ["a"]),
        (pl.List(pl.Categorical), ["a"]),
        (pl.Struct({"k": pl.Categorical}), {"k": "a"}),
    ],
)
def test_polars_categories_become_their_values(kind, cell):
    frame = pl.DataFrame({**INSIDE, "v": pl.Series([cell, None], dtype=kind)})
    expected = cell if cell == "a" else json.dumps(cell)
    assert gb.TableJob(frame, features="wrap").to_xarray().v.values.tolist() == [expected, ""]


def test_repeated_names_in_a_relation_are_told_apart_as_in_pandas():
    relation = duckdb.connect().sql("SELECT 1 AS lon, 2 AS lat, 3 AS id, 4 AS id")
    table = read_points(relation)
    assert (table["id"].to_pylist(), table["id (2)"].to_pylist()) == ([3], [4])


def test_columns_that_cannot_be_stored_are_refused():
    with pytest.raises(InputError, match="holds Python objects"):
        read_points(pl.DataFrame({**INSIDE, "v": pl.Series(BOXES, dtype=pl.Object)}))
    with pytest.raises(InputError, match="must be converted"):
        read_points(pa.table({**INSIDE, "v": pa.RunEndEncodedArray.from_arrays([2], ["a"])}))


@pytest.mark.parametrize("in_memory", [False, True])
def test_masks_and_maps_take_the_options_of_a_table(in_memory, tmp_path):
    data = pd.DataFrame(MERCATOR.to_wkt()).rename(columns={"geometry": "outline"})
    options = {"geometry": "outline", "crs": 3857}
    if not in_memory:
        data.to_csv(data := tmp_path / "a.csv", sep="!")
        options["delimiter"] = "!"
    bounds = (8.5, 46.5, 12.5, 47.5)
    grid = gb.GridJob(resolution=1, bounds=bounds, mask=data, mask_options=options, features="wrap")
    assert grid.to_xarray().wrap[0].notnull().values.tolist() == [[True, False, True, False]]
    found = tiled(data, class_column="use", options=options, land=data, land_options=options)
    assert list(found.kind) == list(tiled(MERCATOR, class_column="use", land=MERCATOR).kind)
    with pytest.raises(SettingsError, match="no parameter 'delimeter'"):
        gb.TileJob(data, options={"delimeter": "!"})


def test_the_unused_columns_of_a_map_or_a_mask_are_not_converted():
    class Unspeakable:
        def __str__(self):
            raise AssertionError

    wide = AREAS.assign(other=Unspeakable())
    assert set(tiled(wide, class_column="use").kind) == {"town", "farm"}
    assert read_layer(wide, keep="people").columns["people"].to_pylist() == [52, 3]


def test_a_map_in_degrees_contradicts_a_projected_crs(tmp_path):
    cells = {"lat": [46.5, 47.5], "lon": [9.5, 11.5]}
    xr.DataArray([[1, 2], [3, 4]], cells, name="v").to_zarr(tmp_path / "a", consolidated=False)
    sampler = gb.encoder("raster_sample", path=tmp_path / "a", crs=4258)
    assert sampler.encode(**INSIDE).tolist() == [[4], [3]]
    with pytest.raises(InputError, match="but `crs` is EPSG:32632"):
        sampler.replace(crs=32632).encode(**INSIDE)


def test_feather_keeps_its_index_and_is_refused_if_cut_short(tmp_path):
    frame = pd.DataFrame({"lon": [1, 2, 3], "lat": 2}, pd.RangeIndex(5, 8, name="key"))
    pyarrow.feather.write_feather(frame, path := tmp_path / "a.feather", chunksize=2)
    assert read_points(path)["key"].to_pylist() == [5, 6, 7]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_points(path)


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("a.nc", lambda p: WKT[["people"]].to_xarray().to_netcdf(p, engine="scipy"), "a NetCDF"),
        ("a.h5", lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n\0"), "an HDF5"),
        ("a.rds", lambda path: path.write_bytes(gzip.compress(b"X\n\0\0\0\3")), "R data"),
        ("a.dta", WKT.to_stata, "a Stata file"),
        ("new.dta", lambda path: WKT.to_stata(path, version=118), "a Stata file"),
        ("a.pkl", WKT.to_pickle, "a Python pickle"),
        ("a.csv", lambda path: path.write_bytes(b"%PDF-1.7\n"), "a PDF"),
        ("a.xls", WKT.to_html, "an HTML page"),
        ("a.gpkg", lambda path: path.write_text("<!DOCTYPE html>\n<p>404"), "an HTML page"),
        ("a.parquet", lambda path: path.write_text("<html><p>404"), "an HTML page"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, write, kind, tmp_path):
    write(tmp_path / name)
    for read in (read_points, read_layer):
        with pytest.raises(InputError, match=f"It is {kind}"):
            read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["kml", "kmz", "zip"])
def test_kml_values_are_not_forced_into_their_declared_type(suffix, tmp_path):
    cases = {
        "plain": ("int", ["1", "-2"], [1, -2]),
        "large": ("int", ["36061000100", "1"], [36061000100, 1]),
        "fraction": ("short", ["2.5", "1"], [2.5, 1]),
        "code": ("uint", ["00501", "12A"], ["00501", "12A"]),
        "exact": ("float", ["0.123456789012", "1"], [0.123456789012, 1]),
        "word": ("double", ["n/a", "1.5"], ["n/a", "1.5"]),
        "truth": ("bool", ["1", "false"], [True, False]),
        "maybe": ("bool", ["maybe", "1"], ["maybe", "1"]),
    }
    fields = "".join(f"<SimpleField name='{k}' type='{kind}'/>" for k, (kind, *_) in cases.items())
    marks = "".join(
        "<Placemark><ExtendedData><SchemaData schemaUrl='#s'>"
        + "".join(
            f"<SimpleData name='{k}'>{case[1][row]}</SimpleData>" for k, case in cases.items()
        )
        + "</SchemaData></ExtendedData><Point><coordinates>1,2</coordinates></Point></Placemark>"
        for row in range(2)
    )
    text = (
        '<kml xmlns="http://www.opengis.net/kml/2.2"><Document>'
        f"<Schema name='s' id='s'>{fields}</Schema>{marks}</Document></kml>"
    )
    (path := tmp_path / f"a.{suffix}").write_text(text)
    if suffix != "kml":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("doc.kml", text)
    assert read_points(path).select(list(cases)).to_pydict() == {k: c[2] for k, c in cases.items()}
