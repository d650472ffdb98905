"""`geobatch.open` on a list of stores, and encoding later rows as the first were."""

import pickle

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.errors import InputError, SettingsError, StoreError
from geobatch.query.fields import StoredField
from geobatch.query.view import View
from tests.maps import frame, in_degrees
from tests.query.conftest import HARMONICS
from tests.rasters import write_tiff

FITTED = {"r": gb.encoder("rbf", count=6), "w": "wrap"}


def run(folder, name, table, features="wrap", **options):
    gb.TableJob(table, features=features, **options).run(folder / f"{name}.zarr", progress=False)
    return folder / f"{name}.zarr"


def few(**columns):
    return pd.DataFrame({"lon": [1.0, 2], "lat": [3.0, 4], **columns})


@pytest.fixture(scope="module")
def months(build, places):
    """The second has no gaps in `visits`, and an index that does not start at 0."""
    january = build(gb.TableJob(places[:3000], features=FITTED))
    encoders = gb.open(january).geobatch.encoders()
    return january, build(gb.TableJob(places[3000:], features=encoders)), encoders


def test_later_rows_are_encoded_exactly_as_the_first(months, places, build):
    january, february, encoders = months
    assert list(encoders) == ["r", "w"]
    whole = gb.open(build(gb.TableJob(places, features=encoders)))
    joined = gb.open([january, february])
    assert joined["r"].chunks
    xr.testing.assert_equal(joined.drop_vars("index"), whole)
    pd.testing.assert_frame_equal(
        joined.geobatch.to_frame(), whole.geobatch.to_frame(), check_index_type=False
    )
    assert joined.geobatch.encoders() == encoders
    assert list(joined[["w"]].geobatch.encoders()) == ["w"]
    again = pickle.loads(pickle.dumps(joined))
    for ask in (
        lambda one: one.similar(4000, variable="r"),
        lambda one: one.near(lon=5, lat=5, k=9),
    ):
        xr.testing.assert_equal(ask(again.geobatch).drop_vars("index"), ask(whole.geobatch))


@pytest.fixture(scope="module")
def seam(months):
    return View(gb.open(months[:2])).field("w"), np.vstack(
        [gb.open(one)["w"] for one in months[:2]]
    )


@given(rows=st.lists(st.integers(0, 4999), max_size=6), span=st.slices(5000))
def test_rows_are_read_directly_across_the_seam(seam, rows, span):
    field, values = seam
    assert isinstance(field, StoredField)
    np.testing.assert_array_equal(field.take(np.array(rows, np.intp)), values[rows])
    if (span.step or 1) > 0:
        np.testing.assert_array_equal(field.array.window({"row": span}), values[span])


def test_joining_by_rows_reads_no_feature_and_no_column(months, chunks_read):
    for path in months[:2]:
        gb.open(path)
    alone = len(chunks_read)
    gb.open(months[:2])
    assert len(chunks_read) <= 2 * alone


def test_an_encoder_that_was_fitted_again_or_changed_is_named(months, places, tmp_path):
    refitted = run(tmp_path, "a", places[3000:], FITTED)
    with pytest.raises(InputError, match=r"encoders of r differ in what was fitted.*encoders\(\)"):
        gb.open([months[0], refitted])
    paths = [run(tmp_path, f"h{n}", few(), {"h": HARMONICS.replace(degrees=n)}) for n in (2, 3)]
    with pytest.raises(InputError, match=r"differ in degrees \(2 and 3\)"):
        gb.open(paths)
    with pytest.raises(InputError, match="cannot share w"):
        gb.open([months[0], run(tmp_path, "b", few(), {"w": "wrap"})])
    with pytest.raises(InputError, match="listed twice"):
        gb.open([months[0], months[0]])
    with pytest.raises(SettingsError, match="empty"):
        gb.open([])


def test_columns_join_whatever_gaps_each_month_has(tmp_path):
    big = 2**60 + 1
    early = few(n=[1, 2], id=[big, 5], note=["a", ""], new=[None, None], when=[None, None])
    late = few(n=[1.5, None], id=pd.array([None, big], "Int64"), note=[None, "b"], new=[7, 8])
    late["when"] = pd.to_datetime(["2024-01-01", None])
    joined = gb.open([run(tmp_path, "a", early), run(tmp_path, "b", late)])
    np.testing.assert_array_equal(joined["n"], [1, 2, 1.5, np.nan])
    np.testing.assert_array_equal(joined["new"], [np.nan, np.nan, 7, 8])
    assert joined["when"].isnull().values.tolist() == [True, True, False, True]
    assert joined["id_missing"].values.tolist() == [False, False, True, False]
    joined.geobatch.export(tmp_path / "out.parquet")
    table = pd.read_parquet(tmp_path / "out.parquet", dtype_backend="pyarrow")
    assert table["id"].tolist() == [big, 5, pd.NA, big]
    assert table["note"].tolist() == ["a", "", pd.NA, "b"]
    assert "id_missing" not in table


def test_columns_that_do_not_match_are_named(tmp_path):
    first = run(tmp_path, "a", few(code=[1, 2]))
    with pytest.raises(InputError, match="code holds numbers in the first, and text in the second"):
        gb.open([first, run(tmp_path, "b", few(code=["x", "y"]))])
    with pytest.raises(InputError, match="only the first has the column code"):
        gb.open([run(tmp_path, "c", few()), first])
    with pytest.raises(InputError, match="both have a variable code, and its values differ"):
        gb.open([first, run(tmp_path, "d", few(code=[1, 3]), "direct")])


def test_another_feature_lies_beside_one_store_or_several(months, places, table_path, tmp_path):
    joined = gb.open([months[0], table_path, months[1]])
    xr.testing.assert_equal(joined["h"].drop_vars("index"), gb.open(table_path)["h"])
    assert list(joined.geobatch.encoders()) == ["r", "w", "h"]
    assert joined.geobatch.similar(lon=5, lat=5, variable="h").sizes["row"] == 10
    assert joined.geobatch.to_frame()["visits"].isna().sum() == 1
    with pytest.raises(InputError, match="one has 3,000 rows, and the other 5,000"):
        gb.open([months[0], table_path])
    with pytest.raises(InputError, match="row 0 lies at another place"):
        gb.open([months[1], months[0], table_path])


def test_rasters_of_one_grid_lie_side_by_side(
    world_path, mixed_path, land_path, europe_path, tmp_path
):
    heights = np.random.default_rng(0).random((90, 180), np.float32)
    transform = rasterio.Affine(2, 0, -180, 0, -2, 90)
    dem, slope = (
        write_tiff(tmp_path / f"{n}.tif", heights, transform, 4326) for n in ("dem", "slope")
    )
    for paths in ([world_path, mixed_path, dem, slope], [dem, slope, world_path, mixed_path]):
        joined = gb.open(paths)
        assert set(joined) == {"h", "narrow", "half", "ids", "dem", "slope"}
        assert all(isinstance(field, StoredField) for field in View(joined).fields())
        found = joined.geobatch.sample(lon=[11], lat=[-21])
        assert found["dem"].item() == heights[55, 95]
        for path in (world_path, mixed_path):
            for name, alone in gb.open(path).geobatch.sample(lon=[11], lat=[-21]).items():
                np.testing.assert_array_equal(found[name], alone)
        exact = joined.geobatch.sample(lon=[10.3], lat=[7], method="exact", variables="h")
        np.testing.assert_array_equal(exact["h"], HARMONICS.encode(lon=[10.3], lat=[7]))
    with pytest.raises(InputError, match="both hold h, and a raster has no rows"):
        gb.open([world_path, land_path])
    with pytest.raises(InputError, match="CRS EPSG:4326, and the other in EPSG:3035"):
        gb.open([mixed_path, europe_path])
    write_tiff(dem, heights, rasterio.Affine(2, 0, 0, 0, -2, 90), 4326)
    with pytest.raises(InputError, match="lon runs from -180 to 180 in one, and from 0 to 360"):
        gb.open([world_path, dem])


def test_tiles_follow_tiles_with_their_entities(tiles_path, tiled, build):
    def more(kind):
        layer = frame(
            in_degrees([shapely.Point(5100, 500), shapely.Point(5300, 500)]), kind=[kind] * 2
        )
        return build(gb.TileJob(layer, class_column="kind", resolution=250))

    joined = gb.open([tiles_path, later := more("kiosk")])
    xr.testing.assert_identical(joined.geobatch.tile(6), gb.open(later).geobatch.tile(0))
    xr.testing.assert_identical(joined.geobatch.tile(5), tiled.geobatch.tile(5))
    assert joined.geobatch.to_frame()["tile_start"].tolist() == [0, 1, 3, 6, 10, 15, 21]
    with pytest.raises(InputError, match="their class_name differs"):
        gb.open([tiles_path, more("bench")])


def test_the_error_for_a_different_job_says_how_to_add_to_a_store(tmp_path):
    run(tmp_path, "a", few())
    with pytest.raises(StoreError, match=r"geobatch\.open\(\[a, b\]\).*geobatch\.encoders\(\)"):
        run(tmp_path, "a", few() + 1)


def test_later_rows_join_those_that_are_their_neighbours(tmp_path):
    features = {"near": gb.encoder("neighbours", k=1, values="age"), "crowd": "radial_counts"}
    first = run(tmp_path, "first", few(age=[10, 20]), features)
    later = few(age=[0, 0]).assign(lon=[1.1, 2.1])
    joined = gb.open([first, run(tmp_path, "later", later, gb.open(first).geobatch.encoders())])
    assert joined.near[:, 0].values.tolist() == [20, 10, 10, 20]
    assert joined.geobatch.to_frame().age.tolist() == [10, 20, 0, 0]
    assert joined.geobatch.transformer().transform(later)[:, 0].tolist() == [10, 20]
    with pytest.raises(InputError, match="what was fitted"):
        gb.open([first, run(tmp_path, "refitted", later, features)])
