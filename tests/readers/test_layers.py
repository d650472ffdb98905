import json
import sqlite3
import zipfile
from contextlib import closing
from functools import partial

import geopandas
import pandas as pd
import pyarrow.parquet as pq
import pytest
import shapely

import geobatch as gb
from geobatch.errors import GeobatchError, InputError, SettingsError
from geobatch.jobs.tiles import TileJob
from geobatch.readers.layers import read_layer
from geobatch.readers.table.source import read_points
from tests.maps import UTM, X0, Y0, Map, frame, in_degrees, tiled

FEET = "EPSG:2263"
SHAPES = [
    shapely.box(1e6, 2e5, 1e6 + 5000, 2e5 + 900) - shapely.Point(1e6 + 400, 2e5 + 400).buffer(99),
    None,
    shapely.box(1e6, 2.01e5, 1e6 + 100, 2.02e5),
]
PLOTS = frame(SHAPES, FEET, use=["Grünfläche", "lost", "yard"], number=[7, 8, 9])


def zipped(path):
    PLOTS.to_file(path.with_suffix(".shp"))
    with zipfile.ZipFile(path, "w") as archive:
        for file in path.parent.glob("plots.[scdp]*"):
            archive.write(file, f"download/{file.name}")
            archive.writestr(f"__MACOSX/download/._{file.name}", "resource fork")


WRITERS = {
    "plots.parquet": PLOTS.to_parquet,
    "plots.geoparquet": lambda path: PLOTS.to_parquet(path, geometry_encoding="geoarrow"),
    "plots.gpkg": lambda path: PLOTS.set_geometry(PLOTS.force_3d(5)).to_file(path),
    "plots.shp": PLOTS.to_file,
    "plots.zip": zipped,
    "plots.geojson": PLOTS.to_file,
    "plots.fgb": lambda path: PLOTS.to_file(path, SPATIAL_INDEX="NO"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same(tmp_path, name):
    WRITERS[name](tmp_path / name)
    layer = read_layer(tmp_path / name, keep=["number", "use"])
    assert layer.crs == FEET
    assert layer.columns["use"].to_pylist() == list(PLOTS["use"])
    assert layer.shapes[1] is None
    assert (shapely.hausdorff_distance(layer.shapes[::2], SHAPES[::2]) < 1e-6).all()


def test_feet_become_metres(tmp_path):
    PLOTS.to_file(tmp_path / "plots.shp")
    table = tiled(tmp_path, class_column="use")
    areas = table.assign(area=shapely.area(table.geometry)).groupby(["source_id", "kind"])["area"]
    expected = {("plots/0", "Grünfläche"): SHAPES[0].area, ("plots/2", "yard"): SHAPES[2].area}
    assert (areas.sum() / 0.3048**2).to_dict() == pytest.approx(expected, rel=1e-3)
    assert table.attrs["dropped: missing or empty shapes"] == 1
    assert {file.url[-3:] for file in TileJob(tmp_path).input_files()} == {
        "shp",
        "shx",
        "dbf",
        "prj",
        "cpg",
    }


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([10, 2, None], ["2", "10"]),
        ([10.0, 2.5, None], ["2.5", "10"]),
        (pd.Categorical(["b", "a", None]), ["a", "b"]),
        (["b ", "a", " "], ["a", "b"]),
        (["b", 1, None], ["1", "b"]),
    ],
)
def test_a_class_column_of_any_type(values, names):
    points = frame(in_degrees(shapely.points([(1, 1)] * 3)), kind=values, key=[3e10, None, 5])
    table = tiled(points, class_column="kind", id_column="key")
    assert list(table.kind) == names
    assert list(table.source_id) == ["frame/1", "30000000000"]
    assert table.attrs["dropped: shapes without a class"] == 1


def test_a_hive_folder_can_give_the_class(tmp_path):
    for step, kind in enumerate(["bus%20stop", "well", "__HIVE_DEFAULT_PARTITION__"]):
        (folder := tmp_path / f"theme=base/type={kind}").mkdir(parents=True)
        frame(in_degrees([shapely.Point(5, 5)]), theme=["own"], id=[step]).to_parquet(
            folder / "part-0.parquet"
        )
    table = tiled(tmp_path, class_column="type", id_column="id")
    assert dict(zip(table.source_id, table.kind, strict=True)) == {"0": "bus stop", "1": "well"}
    assert table.attrs["dropped: shapes without a class"] == 1
    assert set(tiled(tmp_path, class_column="theme").kind) == {"own"}


def test_layers_and_extracts_mix(tmp_path):
    town = Map()
    town.node(500, 500, amenity="cafe")
    town.write(tmp_path / "town.osm")
    frame([shapely.box(X0, Y0, X0 + 100, Y0 + 100)], UTM).to_file(tmp_path / "lake.fgb")
    frame(in_degrees([shapely.Point(5, 5)])).to_parquet(tmp_path / "wells.parquet")
    table = tiled(tmp_path)
    assert list(table.kind) == ["lake", "land", "food_and_drink", "wells"]
    assert table.geometry[1].area == 990_000


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("suffix", ["shp", "gpkg", "fgb", "parquet", None])
def test_a_layer_without_a_crs_is_refused(tmp_path, suffix):
    source = bare = frame(SHAPES[:1], None)
    if suffix:
        source = tmp_path / f"bare.{suffix}"
        (bare.to_parquet if suffix == "parquet" else bare.to_file)(source)
    with pytest.raises(GeobatchError, match="has no CRS"):
        tiled(source)


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_layer_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-60] if "gpkg" not in name else path.read_bytes()[:9000])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_layer(path)


def test_rows_lost_from_the_end_are_noticed(tmp_path):
    points = frame(shapely.points([(1, 1)] * 3), number=[1, 2, 3])
    points.to_file(tmp_path / "points.shp")
    (tmp_path / "points.dbf").write_bytes((tmp_path / "points.dbf").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"\.dbf file is cut short"):
        read_layer(tmp_path / "points.shp")
    points[:2].to_file(path := tmp_path / "points.fgb", SPATIAL_INDEX="NO")
    two_rows = path.stat().st_size
    points.to_file(path, SPATIAL_INDEX="NO")
    path.write_bytes(path.read_bytes()[:two_rows])
    with pytest.raises(InputError, match="cut short"):
        read_layer(path)


def test_mistakes_about_layers_are_explained(tmp_path):
    for layer in ("old", "new"):
        PLOTS.to_file(path := tmp_path / "plots.gpkg", layer=layer)
    assert set(tiled(path, layer="new").kind) == {"new"}
    for settings, message in [
        ({}, "several layers: old, new"),
        ({"layer": "news"}, "Did you mean 'new'"),
        ({"layer": "new", "class_column": "usr"}, "no column 'usr'. Did you mean 'use'"),
    ]:
        with pytest.raises(InputError, match=message):
            tiled(path, **settings)
    with pytest.raises(InputError, match="look projected"):
        tiled(frame(SHAPES, 4326))
    with pytest.raises(InputError, match="no shapes"):
        tiled(frame([]))
    with pytest.raises(InputError, match="too many for classes"):
        tiled(frame([shapely.Point(1, 1)] * 5000, key=range(5000)), class_column="key")
    with pytest.raises(SettingsError, match="Give paths, or a frame"):
        TileJob(7)
    (tmp_path / "notes.txt").write_text("no map")
    with pytest.raises(InputError, match="holds no shapes"):
        tiled(tmp_path / "notes.txt")


@pytest.mark.parametrize("job", [gb.TileJob, partial(gb.TableJob, features="wrap")])
def test_an_edit_that_is_still_in_a_geopackages_log_makes_another_job(tmp_path, job):
    path = tmp_path / "map.gpkg"
    frame([shapely.Point(9, 47)], kind=["old"]).to_file(path, SPATIAL_INDEX="NO")
    with closing(sqlite3.connect(path, isolation_level=None)) as editor:
        editor.execute("PRAGMA journal_mode = WAL")
        before = job(path).recipe().fingerprint
        editor.execute("SELECT * FROM map").fetchall()
        assert job(path).recipe().fingerprint == before
        editor.execute("UPDATE map SET kind = 'new'")
        assert job(path).recipe().fingerprint != before


def test_inputs_of_one_name_share_a_class_but_no_id():
    table = tiled([frame([shapely.Point(9, 47)]), frame([shapely.Point(9.0001, 47)])])
    assert (set(table.kind), set(table.source_id)) == ({"frame"}, {"frame/0", "frame (2)/0"})


def as_layer(path, column):
    return read_layer(path, keep=[column]).columns[column].to_pylist()


def as_table(path, column):
    return read_points(path, centroids=True)[column].to_pylist()


both_readers = pytest.mark.parametrize("read", [as_layer, as_table])


@both_readers
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_shapefile_that_does_not_name_its_encoding(read, encoding, tmp_path):
    uses = ["Grünfläche", "Œuvre à 5 €", "yard"]
    PLOTS.assign(größe=uses).to_file(tmp_path / "plots.shp", encoding=encoding)
    (tmp_path / "plots.cpg").unlink()
    assert read(tmp_path / "plots.shp", "größe") == uses


@both_readers
@pytest.mark.parametrize("name", ["plots.geojson", "plots.parquet"])
def test_text_that_is_not_utf_8_is_refused(read, name, tmp_path):
    path = tmp_path / name
    PLOTS.to_file(path) if "json" in name else PLOTS.to_parquet(path, compression=None)
    path.write_bytes(path.read_bytes().replace("ü".encode(), b"\xfc\xfc"))
    with pytest.raises(InputError, match=r"'use' of .* is not UTF-8"):
        read(path, "use")


@both_readers
@pytest.mark.parametrize("name", ["wow!/a;b.gpkg", "a;b/wow!.shp", "a!/b.geojson", "a!b.fgb"])
def test_a_path_is_never_taken_for_a_url(read, name, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    WRITERS[f"plots{path.suffix}"](tmp_path / f"plots{path.suffix}")
    for file in list(tmp_path.glob("plots.*")):
        file.rename(path.with_suffix(file.suffix))
    assert read(path, "use") == list(PLOTS["use"])


@both_readers
def test_flatgeobuf_cut_between_two_rows(read, tmp_path):
    PLOTS[:2].to_file(path := tmp_path / "plots.fgb", SPATIAL_INDEX="NO")
    two_rows = path.stat().st_size
    WRITERS[path.name](path)
    path.write_bytes(path.read_bytes()[:two_rows])
    with pytest.raises(InputError, match="cut short"):
        read(path, "use")


def with_geo(path, change):
    table = pq.read_table(path)
    geo = change(table.schema.metadata[b"geo"].decode())
    pq.write_table(table.replace_schema_metadata({"geo": geo}), path)


@both_readers
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda geo: geo[:-9], "metadata of .* is damaged"),
        (lambda geo: '{"columns": {"geometry": 3}}', "metadata of .* is damaged"),
        (
            lambda geo: geo.replace('"encoding"', '"edges": "spherical", "encoding"'),
            "great circles",
        ),
    ],
)
def test_geoparquet_that_cannot_be_read_as_it_is_meant(read, change, message, tmp_path):
    frame([shapely.LineString([(-74, 40.7), (2.3, 48.9)])], use=["flight"]).to_parquet(
        path := tmp_path / "routes.parquet"
    )
    with_geo(path, change)
    with pytest.raises(InputError, match=message):
        read(path, "use")


def exported(paths, folder):
    ds = gb.TableJob(paths, features="wrap").run(folder / "out.zarr", progress=False)
    ds.geobatch.export(path := folder / "out.parquet")
    return geopandas.read_parquet(path), json.loads(pq.read_schema(path).metadata[b"geo"])


def test_an_export_declares_its_shapes_as_the_input_did(tmp_path):
    places = geopandas.GeoSeries([shapely.Point(9, 47, 400)], crs=4326)
    trips = geopandas.GeoDataFrame({"pickup": places.translate(1), "geometry": places})
    trips.to_parquet(path := tmp_path / "trips.parquet", geometry_encoding="geoarrow")
    with_geo(path, lambda geo: geo.replace('"encoding"', '"epoch": 2021.5, "encoding"'))
    rows, geo = exported(path, tmp_path)
    assert (geo["primary_column"], geo["columns"]["pickup"]["epoch"]) == ("geometry", 2021.5)
    assert rows.geometry[0].wkt == "POINT Z (9 47 400)"


def test_shapes_in_several_crss_are_exported_with_none(tmp_path):
    place, paths = frame([shapely.Point(9, 47)]), [tmp_path / f"{n}.parquet" for n in "ab"]
    place.to_parquet(paths[0])
    place.to_crs(UTM).to_parquet(paths[1])
    rows, _ = exported(paths, tmp_path)
    assert rows.crs is None
    assert list(rows.lat) == pytest.approx([47, 47])


def test_a_short_great_circle_may_cross_the_antimeridian(tmp_path):
    lines = [shapely.LineString([(179.999, 5), (-179.999, 5)]), shapely.Point(0, 0)]
    lines.append(shapely.box(179.999, 5, -179.999, 5.01, ccw=False))
    frame(lines).to_parquet(path := tmp_path / "lines.parquet")
    with_geo(path, lambda geo: geo.replace('"encoding"', '"edges": "spherical", "encoding"'))
    lengths = shapely.length(read_layer(path).shapes)
    assert lengths.tolist() == pytest.approx([0.002, 0, 0.024])


def test_a_buffered_region_may_pass_a_pole_but_no_entity_may(tmp_path):
    frame([shapely.box(-182, -92, 182, -60)], height=[2500]).to_file(path := tmp_path / "ice.gpkg")
    lookup = gb.encoder("region_lookup", path=path, columns="height")
    assert lookup.encode(lon=[0], lat=[-90]).item() == 2500
    with pytest.raises(InputError, match=r"latitude 90\.5 is beyond"):
        tiled(frame([shapely.Point(0, 90.5)]))
