"""A frame's rows are known by its index, and a Dask frame by its content."""

import dask.dataframe as dd
import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

import geobatch as gb
from geobatch.errors import StoreError
from geobatch.readers.table.source import read_points

PLAIN = pd.DataFrame({"lon": np.arange(6.0), "lat": 1.0, "price": np.arange(6) * 10})
TIMES = pd.date_range("2024-03-30", periods=6, tz="Europe/Oslo")[[0, 1, 2, 3, 5, 4]]
FRAMES = {
    "filtered": PLAIN[PLAIN.price != 20],
    "sliced": PLAIN[1:],
    "reversed": PLAIN[::-1],
    "repeated": pd.concat([PLAIN[:3], PLAIN[:3]]),
    "text": PLAIN.set_axis(["a", "", None, "d", "e", "f"]),
    "times": PLAIN.set_axis(TIMES),
    "named": PLAIN.rename_axis("the key"),
    "named row": PLAIN[::-1].rename_axis("row"),
    "named like a column": PLAIN[1:].rename_axis("price"),
    "also a column": PLAIN.set_index(["lon", "lat"], drop=False),
    "beside a column named index": PLAIN.assign(index=7).iloc[[4, 0, 1, 3]],
    "levels": PLAIN.set_index([TIMES, pd.Index(list("aabbcc"), name="kind"), 2**60 + PLAIN.index]),
}


def dataset(source, **options):
    return gb.TableJob(source, features={"d": "direct"}, **options).to_xarray()


def assert_labelled(found, frame):
    pd.testing.assert_index_equal(found.index, frame.index, exact=False)
    np.testing.assert_array_equal(found["price"], frame["price"])


@pytest.mark.parametrize("form", ["pandas", "parquet"])
@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_to_frame_puts_the_index_back(tmp_path, frame, form):
    frame.to_parquet(path := tmp_path / "a.parquet")
    stored = dataset(frame if form == "pandas" else path)
    found = stored.geobatch.to_frame()
    assert_labelled(found, frame)
    assert [name for name in found if name != "valid" and name[:2] != "d_"] == list(frame.columns)
    assert_labelled(stored.isel(row=[3, 1, 2]).geobatch.to_frame("price"), frame.iloc[[3, 1, 2]])


def test_a_filtered_layer_joins_its_store_and_row_stays_positional(tmp_path):
    shapes = gpd.points_from_xy(PLAIN.lon, PLAIN.lat)
    layer = gpd.GeoDataFrame(PLAIN[["price"]], geometry=shapes, crs=4326).iloc[[5, 0, 3]]
    stored = gb.TableJob(layer, features={"d": "direct"}).run(tmp_path / "a.zarr")
    assert_labelled(stored.geobatch.to_frame(), layer)
    near = stored.geobatch.near(lon=3, lat=1, k=2).geobatch.to_frame()
    assert_labelled(near, layer.loc[[3, 5]])
    assert list(near["row"]) == [2, 0]


def test_an_index_that_counts_the_rows_needs_no_column(tmp_path):
    PLAIN.to_parquet(path := tmp_path / "a.parquet")
    for source in (PLAIN, PLAIN.set_axis(np.arange(6)), dd.from_pandas(PLAIN, 1), path):
        assert read_points(source).column_names == ["lon", "lat", "valid", "price"]


def test_filtering_does_not_shift_the_positions_of_columns(tmp_path):
    PLAIN[2:].to_parquet(path := tmp_path / "a.parquet")
    for source in (PLAIN[2:], path):
        assert read_points(source, lon=1, lat=2)["lon"].to_pylist() == [2, 3, 4, 5]


def test_a_dask_frame_has_the_index_that_computing_it_gives(tmp_path):
    PLAIN.to_csv(tmp_path / "a.csv", index=False), PLAIN[3:].to_csv(tmp_path / "b.csv", index=False)
    for whole in (dd.from_pandas(PLAIN, 3), dd.read_csv(tmp_path / "*.csv")):
        frame = whole[whole.price > 20]
        assert_labelled(dataset(frame).geobatch.to_frame(), frame.compute())
    frame.to_parquet(tmp_path / "parts")
    assert_labelled(dataset(tmp_path / "parts").geobatch.to_frame(), frame.compute())


def read_and_count(path):
    with path.with_suffix(".reads").open("a") as log:
        log.write(".")
    return pd.read_csv(path)


def test_a_dask_frame_is_the_same_job_until_its_files_change(tmp_path):
    path, output = tmp_path / "a.csv", tmp_path / "a.zarr"

    def run(rows, **options):
        rows.to_csv(path, index=False)
        path.with_suffix(".reads").write_text("")
        frame = dd.from_map(read_and_count, [path], meta=PLAIN[:0])
        stored = gb.TableJob(frame, features="direct").run(output, **options)
        return list(stored.price.values), len(path.with_suffix(".reads").read_text())

    assert run(PLAIN[:2]) == ([0, 10], 2)
    assert run(PLAIN[:2]) == ([0, 10], 1)
    with pytest.raises(StoreError, match="path"):
        run(PLAIN[4:])
    assert run(PLAIN[4:], overwrite=True) == ([40, 50], 2)


@pytest.mark.parametrize("frame", [PLAIN[::-2], PLAIN.set_index(["lat", "lon"])])
def test_the_index_outlasts_a_choice_of_columns(tmp_path, frame):
    job = gb.TableJob(frame, features={"d": "direct"}, keep=["price"])
    for stored in (job.to_xarray(), job.run(tmp_path / "a.zarr")):
        assert_labelled(stored.geobatch.to_frame(), frame)
        assert_labelled(stored[["price"]].isel(row=[2, 0]).geobatch.to_frame(), frame.iloc[[2, 0]])
