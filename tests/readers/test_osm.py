import bz2
import gzip
import random
import re

import osmium
import pytest
import shapely

from geobatch.errors import InputError, SettingsError
from geobatch.jobs.tiles import TileJob
from tests.maps import Map, frame, in_degrees, square, tiled

POINT, LINE, AREA = [(500, 500)], [(100, 100), (400, 300)], square(100, 100, 200)


def areas(table):
    return dict(zip(table.source_id, shapely.area(table.geometry), strict=True))


def village(sign=1):
    town = Map(sign)
    town.node(500, 500, amenity="cafe")
    town.way([(100, 900), (900, 900), (1500, 900)], highway="residential")
    shore = square(100, 100, 300)
    island = town.way(square(200, 200, 100))
    town.multipolygon([town.way(shore[:3]), town.way(shore[:1:-1])], [island], natural="water")
    return town


def test_tags_give_the_default_classes(tmp_path):
    cases = [
        (LINE, {"highway": "motorway_link"}, "motorway", 1),
        (LINE, {"highway": "trunk"}, "primary_road", 1),
        (AREA, {"highway": "secondary", "junction": "roundabout"}, "secondary_road", 1),
        (LINE, {"highway": "tertiary"}, "tertiary_road", 1),
        (LINE, {"highway": "living_street"}, "residential_road", 1),
        (AREA, {"highway": "residential", "area": "yes"}, None, None),
        (LINE, {"highway": "footway"}, None, None),
        (LINE, {"waterway": "stream"}, "river", 1),
        (AREA, {"natural": "water", "water": "river"}, "river", 2),
        (AREA, {"natural": "water"}, "lake", 2),
        (AREA, {"landuse": "reservoir", "covered": "yes"}, None, None),
        (AREA, {"landuse": "reservoir", "covered": "no"}, "lake", 2),
        (AREA, {"landuse": "residential"}, "residential", 2),
        (AREA, {"landuse": "commercial"}, "commercial", 2),
        (AREA, {"landuse": "retail", "shop": "mall"}, "retail", 2),
        (AREA, {"leisure": "park"}, "recreation", 2),
        (AREA, {"landuse": "industrial"}, "industrial", 2),
        (AREA, {"natural": "wood"}, "forest", 2),
        (AREA, {"landuse": "meadow"}, "meadow", 2),
        (AREA, {"landuse": "vineyard"}, "agricultural", 2),
        (LINE, {"railway": "rail"}, "rail", 1),
        (LINE, {"railway": "abandoned"}, None, None),
        (POINT, {"railway": "halt"}, "rail_stop", 0),
        (AREA, {"amenity": "parking"}, "parking", 2),
        (AREA, {"amenity": "cafe", "building": "yes"}, "food_and_drink", 2),
        (POINT, {"amenity": "library; cafe"}, "food_and_drink", 0),
        (AREA, {"leisure": "pitch"}, "recreation_amenity", 2),
        (AREA, {"leisure": "track", "area": "no"}, None, None),
        (POINT, {"shop": "bakery"}, "commercial_amenity", 0),
        (POINT, {"shop": "no"}, None, None),
        (POINT, {"shop": "vacant"}, None, None),
        (AREA, {"building": "yes"}, None, None),
    ]
    town, expected = Map(), {"land": ("land", 2)}
    for step, (points, tags, *result) in enumerate(cases):
        if points is POINT:
            name = f"node/{town.node(500 + step, 500, **tags)}"
        else:
            name = f"way/{town.way(points, **tags)}"
        if result[0]:
            expected[name] = tuple(result)
    table = tiled(town.write(tmp_path / "town.osm.pbf"))
    found = zip(table.kind, shapely.get_dimensions(table.geometry), strict=True)
    assert dict(zip(table.source_id, found, strict=True)) == expected
    assert len(table.attrs["classes"]) == 22
    assert all(table.attrs["classes"].values())


@pytest.mark.parametrize(
    ("name", "sign", "order"),
    [
        ("sorted.osm.pbf", 1, list),
        ("backwards.osm", 1, reversed),
        ("shuffled.OSM.BZ2", 1, lambda items: random.Random(0).sample(items, len(items))),
        ("from an editor.osm.gz", -1, list),
    ],
)
def test_any_order_and_format_gives_the_same(tmp_path, name, sign, order):
    written = village(sign).write(tmp_path / name.lower(), order=order)
    table = tiled(written.rename(tmp_path / name))
    kinds = ["residential_road", "lake", "land", "food_and_drink", "residential_road", "land"]
    assert list(table.kind) == kinds
    assert list(table.source_id[:2]) == [f"way/{sign}", f"relation/{sign}"]
    assert shapely.area(table.geometry[1:3]).tolist() == pytest.approx([80e3, 920e3], abs=10)
    assert shapely.length(table.geometry[[0, 4]]).tolist() == pytest.approx([900, 500], abs=0.1)


def test_awkward_multipolygons(tmp_path):
    town = Map()

    def rings(*squares, **tags):
        return [town.way(square(*one), **tags) for one in squares]

    forest = {"landuse": "forest"}
    town.multipolygon(rings((10, 10, 90)), rings((20, 20, 20), (40, 20, 20)), **forest)
    town.multipolygon(rings((110, 10, 90), (140, 40, 10)), rings((120, 20, 60)), **forest)
    town.multipolygon(rings((240, 40, 10)), rings((210, 10, 90)), **forest)
    town.multipolygon([*rings((310, 10, 90)), 999], rings((410, 10, 10)), **forest)
    town.multipolygon([town.way([(510, 10), (600, 10), (600, 90)]), 999], **forest)
    town.multipolygon(rings((610, 10, 90), **forest), rings((620, 20, 10)))
    town.multipolygon(rings((710, 10, 90), **forest), rings((720, 20, 10)), **forest)
    town.multipolygon(rings((810, 10, 90), **forest), rings((820, 20, 10)), building="yes")
    table = tiled(town.write(tmp_path / "town.osm.pbf"))
    assert areas(table[table.kind == "forest"]) == pytest.approx(
        {
            "relation/1": 8100 - 800,  # holes that share an edge
            "relation/2": 8100 - 3600 + 100,  # an island in a hole
            "relation/3": 8100 - 100,  # swapped roles
            "relation/4": 8100,  # a hole whose outer ring is missing
            "relation/6": 8100 - 100,  # tags on the outer way
            "relation/7": 8100 - 100,  # tags on both
            "way/16": 8100,  # the outer way of something else
        },
        abs=3,
    )
    assert shapely.is_valid(table.geometry).all()
    assert table.attrs["dropped: multipolygons without a closed outer ring"] == 1
    assert table.attrs["repaired: multipolygons with missing ways or nodes"] == 1


def test_a_cut_extract_keeps_what_it_can_and_counts_the_rest(tmp_path):
    town = Map()
    town.way([(100, 100), (800, 100), (1200, 300), (800, 500), (100, 500)], highway="primary")
    town.way([(100, 600), (800, 600), (1200, 700), (800, 800), (100, 800), (100, 600)], shop="a")
    town.way([(900, 900), (1200, 900)], highway="primary")
    town.way([(400, 400), (500, 400), (500, 500)], landuse="meadow")
    town.way([(980, 20), (880, 20), (880, 120), (980, 120)], landuse="meadow")
    town.way([(10, 10), (90, 90), (90, 10), (10, 90), (10, 10)], landuse="forest")
    town.way([(300, 300), (300, 2500)], railway="rail")
    path = town.write(tmp_path / "cut.osm.pbf", box=(50, 50, 950, 950), keep=lambda x, y: x < 1000)
    table = tiled(path).set_index("source_id", drop=False)
    assert table.geometry["way/1"].length == pytest.approx(1400, abs=0.1)  # no road across the gap
    expected = {"way/1": 0, "way/2": 140e3, "way/5": 10e3, "way/6": 3200, "way/7": 0, "land": 1e6}
    assert areas(table) == pytest.approx(expected, abs=10)
    assert {key: value for key, value in table.attrs.items() if ": " in key} == {
        "dropped: areas whose way is not closed": 1,
        "dropped: entities of tiles outside the extract's box": 2,
        "dropped: tiles outside the extract's box": 2,
        "dropped: ways with too few nodes in the extract": 1,
        "repaired: invalid shapes": 1,
        "repaired: ways with missing nodes": 3,
    }


def test_a_line_that_starts_outside_the_extract_counts_as_cut(tmp_path):
    path = village().write(tmp_path / "cut.osm.pbf", keep=lambda x, y: (x, y) != (100, 900))
    assert tiled(path).attrs["repaired: ways with missing nodes"] == 1


def test_a_box_that_is_not_the_extent_drops_nothing(tmp_path):
    town = village()
    for x in range(5000, 5200):
        town.node(x, 500, shop="books")
    table = tiled(town.write(tmp_path / "merged.osm.pbf", box=(0, 0, 900, 900)))
    assert table.attrs["classes"]["commercial_amenity"] == 200
    assert table.attrs["ignored: declared boxes that leave out much of the data"] == 1


def test_overlapping_extracts_double_nothing_and_lose_nothing(tmp_path):
    town = village()
    town.way([(x, 700) for x in range(100, 1000, 100)], highway="primary")
    whole = town.write(tmp_path / "whole.osm.pbf")
    west = town.write(tmp_path / "west.osm.pbf", keep=lambda x, y: x < 650 or y != 700)
    east = town.write(tmp_path / "east.osm.pbf", keep=lambda x, y: x > 350)
    expected = tiled(whole)
    for paths in ([east, west], [east, whole, whole]):
        table = tiled(paths)
        assert list(table.source_id) == list(expected.source_id)
        assert shapely.equals(table.geometry, expected.geometry).all()
        assert table.attrs["dropped: second copies from overlapping extracts"] >= 3


def test_renumbered_extracts_keep_objects_whose_ids_collide(tmp_path):
    for x in (100, 900):
        town = Map()
        town.node(x, 100, amenity="pub")
        town.write(tmp_path / f"{x}.osm")
    assert list(tiled(tmp_path).source_id) == ["land", "node/1", "node/1"]


def test_the_sea_is_never_land(tmp_path):
    coast = village()
    coast.way([(600, -50), (600, 1050)], natural="coastline")
    path = coast.write(tmp_path / "coast.osm.pbf")
    inland = Map()
    inland.node(5500, 500, amenity="pub")
    table = tiled([path, inland.write(tmp_path / "inland.osm.pbf")])
    assert list(table.tile_x0[table.kind == "land"]) == [545_000]
    assert "coastline in coast.osm.pbf" in table.attrs["no land"]

    halves = [shapely.box(-2e5, -2e5, 300, 2e5), shapely.box(250, -2000, 600, 2000)]
    halves = in_degrees(shapely.segmentize(halves, 500))
    frame(halves).to_file(tmp_path / "land.gpkg")
    table = tiled(path, land=tmp_path / "land.gpkg")
    [land] = table.geometry[table.kind == "land"]
    assert land.area == pytest.approx(600e3 - 80e3, abs=100)
    assert "no land" not in table.attrs
    assert table.attrs["tiles"] == 2

    frame(shapely.boundary(halves)).to_file(tmp_path / "lines.gpkg")
    with pytest.raises(InputError, match="land must be polygons"):
        tiled(path, land=tmp_path / "lines.gpkg")


def test_land_does_not_count_toward_min_entities(tmp_path):
    path = village().write(tmp_path / "town.osm.pbf")
    table = tiled(path, min_entities=2)
    assert (table.attrs["tiles"], table.attrs["dropped: tiles with too few entities"]) == (1, 1)
    with pytest.raises(InputError, match="2 tiles with too few entities"):
        tiled(path, min_entities=4)


def test_a_tile_in_a_lake_has_no_land(tmp_path):
    town = Map()
    town.way(square(-500, -500, 2000), natural="water")
    table = tiled(town.write(tmp_path / "lake.osm.pbf"))
    middle = table[table.tile_id == "32632_540000_5220000"]
    assert list(middle.kind) == ["lake"]
    assert (middle.mpp.item() == 1).all()


def test_a_setting_for_the_other_kind_of_input_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="class_column is only for vector layers"):
        tiled(village().write(tmp_path / "town.osm.pbf"), class_column="highway")
    classes = {"well": {"rules": [{"shapes": "point", "tags": {"use": "well"}}]}}
    with pytest.raises(SettingsError, match="classes is only for OpenStreetMap"):
        tiled(frame([shapely.Point(1, 1)], use=["well"]), classes=classes)


def test_a_rule_file_replaces_the_classes(tmp_path):
    rules = tmp_path / "rules.toml"
    text = '["Café"]\r\nrules = [{ shapes = "point", tags = { amenity = "cafe" } }]\r\n'
    rules.write_bytes(text.encode("utf-8-sig"))
    path = village().write(tmp_path / "town.osm.pbf")
    assert list(tiled(path, classes=rules).kind) == ["Café"]
    before = TileJob(path, classes=rules).recipe().fingerprint
    rules.write_text(text.replace("cafe", "zoo"))
    assert TileJob(path, classes=rules).recipe().fingerprint != before
    with pytest.raises(InputError, match=r"Nothing in town\.osm\.pbf matches a class rule"):
        tiled(path, classes=rules)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no rule file"),
        ("[road\n", "not TOML.*line 1"),
        ("", "No class has rules"),
        ("road = 3", "'road' must be a table"),
        ("[road]", r"In \[road\], a class needs either rules"),
        ("[road]\nrule = []", "Did you mean 'rules'"),
        ("[road]\nrules = [{ shapes = 'line', tag = { a = 'b' } }]", "Did you mean 'tags'"),
        ("[road]\nrules = [{ shapes = 'lines', tags = { a = 'b' } }]", "shapes cannot be 'lines'"),
        ("[road]\nrules = [{ shapes = 'line', tags = { a = true } }]", "tags cannot be True"),
        ("[road]\nrules = [{ tags = { a = 'b' } }]", "a rule needs shapes"),
    ],
)
def test_a_bad_rule_file_is_explained(tmp_path, text, message):
    if text is not None:
        (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        TileJob("town.osm.pbf", classes=tmp_path / "rules.toml").loaded()


@pytest.mark.parametrize("name", ["a.osm.pbf", "a.osm", "a.osm.gz", "a.osm.bz2"])
@pytest.mark.parametrize("share", [0.9, 0])
def test_a_truncated_extract_is_refused(tmp_path, name, share):
    path = village().write(tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} cannot be read.*download it again"):
        tiled(path)


@pytest.mark.parametrize("kind", ["pbf", "osm"])
def test_ways_that_carry_their_own_locations(tmp_path, kind):
    whole, lean = village().write(tmp_path / "whole.osm.pbf"), tmp_path / f"lean.{kind}"
    with osmium.SimpleWriter(osmium.io.File(str(lean), f"{kind},locations_on_ways=true")) as writer:
        for item in osmium.FileProcessor(whole).with_locations():
            if not item.is_node() or len(item.tags):
                writer.add(item)
    assert list(tiled(lean).geometry) == list(tiled(whole).geometry)


CAFE = '<node id="1" lon="9" lat="47" {}><tag k="amenity" v="cafe"/></node>'
every_packing = pytest.mark.parametrize(
    ("suffix", "pack"), [("osm", bytes), ("osm.gz", gzip.compress), ("osm.bz2", bz2.compress)]
)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (CAFE.format('version="1"') + CAFE.format('version="2"'), "history or change file"),
        (CAFE.format('visible="false"'), "history or change file"),
        (CAFE.format("") + "<remark> runtime error: Query timed out </remark>", "from Overpass"),
    ],
)
@every_packing
def test_xml_that_is_no_whole_map_at_one_time(tmp_path, body, message, suffix, pack):
    text = f'<osm version="0.6">{body}</osm>'
    (path := tmp_path / f"map.{suffix}").write_bytes(pack(text.encode()))
    with pytest.raises(InputError, match=message):
        tiled(path)


def test_xml_in_which_only_some_ways_carry_their_locations(tmp_path):
    whole = village().write(tmp_path / "whole.osm")
    place = re.search(r'<node id="2" (lat="[^"]*" lon="[^"]*")', text := whole.read_text())[1]
    (mixed := tmp_path / "mixed.osm").write_text(text.replace('ref="2"/>', f'ref="2" {place}/>', 1))
    assert list(tiled(mixed).geometry) == list(tiled(whole).geometry)


def test_bzip2_in_several_streams_as_pbzip2_writes_it(tmp_path):
    text = (whole := village().write(tmp_path / "whole.osm")).read_bytes()
    streams = (bz2.compress(text[start : start + 500]) for start in range(0, len(text), 500))
    (parallel := tmp_path / "parallel.osm.bz2").write_bytes(b"".join(streams))
    assert list(tiled(parallel).geometry) == list(tiled(whole).geometry)


@every_packing
def test_what_an_editor_has_deleted_is_left_out(tmp_path, suffix, pack):
    town = village()
    bakery = town.node(700, 700, shop="bakery")
    track = town.way([(100, 800), (900, 800)], railway="rail")
    town.multipolygon([town.way(square(600, 100, 100))], landuse="forest")
    text = town.write(tmp_path / "town.osm").read_text()
    for kind, number in (("node", bakery), ("way", track), ("relation", 2)):
        text = text.replace(f'<{kind} id="{number}"', f"<{kind} id='{number}' action='delete'")
    text = text.replace('<way id="1"', "<way id='1' action='modify'")
    (edited := tmp_path / f"edited.{suffix}").write_bytes(pack(text.encode()))
    found, clean = tiled(edited), tiled(village().write(tmp_path / "clean.osm"))
    assert list(found.source_id) == list(clean.source_id)
    assert list(found.geometry) == list(clean.geometry)
    assert found.attrs["dropped: objects deleted in an editor"] == 3
