"""Named classes: geobatch's own attributes, and anyone's CF flags."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.collections import PolyCollection

import geobatch as gb
from geobatch.errors import InputError
from geobatch.query.classes import palette

NAMES = ["open water", "_bare", "$5 to $10", "never seen"]
OWN = {
    "geobatch:discrete": True,
    "flag_values": [0, 1, 2, 3],
    "flag_meanings": "open_water _bare 5_to_10 never_seen",
    "geobatch:class_names": NAMES,
}
CODES = np.array([[0, 1, 2, 2], [-1, 1, 2, 2]], np.int16)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def raster():
    coordinates = {"lat": [1.5, 0.5], "lon": np.arange(4) + 0.5, "region_feature": ["class"]}
    return xr.Dataset({"region": (("region_feature", "lat", "lon"), CODES[None], OWN)}, coordinates)


def legend_of(axes):
    legend = axes.get_legend()
    colours = (np.rint(255 * np.array(one.get_facecolor())) for one in legend.legend_handles)
    return {text.get_text(): one.tolist() for text, one in zip(legend.texts, colours, strict=True)}


def test_a_class_has_its_name_and_its_colour_in_any_view():
    axes = raster().geobatch.plot()
    axes.figure.canvas.draw()
    whole, image = legend_of(axes), axes.images[0].get_array()
    assert list(whole) == [*NAMES[:3], "no data"]
    assert len(axes.figure.axes) == 1  # no colour bar
    assert [image[0, code].tolist() for code in range(3)] == [whole[name] for name in NAMES[:3]]
    assert image[1, 0, 3] == 0
    part = raster().geobatch.clip((2, 0, 4, 2))
    assert legend_of(part.geobatch.plot()) == {NAMES[2]: whole[NAMES[2]]}
    np.testing.assert_array_equal(raster().geobatch.colours(), image)


def test_rows_are_drawn_and_tabulated_by_name(tmp_path):
    rows = raster().geobatch.sample(lon=[0.5, 2.5, 0.5, 9], lat=[1.5, 0.5, 0.5, 0])
    axes = rows.geobatch.plot()
    drawn = np.rint(255 * axes.collections[0].get_facecolors()).tolist()
    assert legend_of(axes) == dict(zip([NAMES[0], NAMES[2]], drawn, strict=True))
    column = rows.geobatch.to_frame()["region_class"]
    expected = pd.Categorical([NAMES[0], NAMES[2], None, None], NAMES)
    pd.testing.assert_series_equal(
        column, pd.Series(expected), check_names=False, check_index=False
    )
    rows.geobatch.export(tmp_path / "rows.csv")
    assert pd.read_csv(tmp_path / "rows.csv")["region_class"][1] == NAMES[2]


def test_cf_flags_are_classes_too_and_an_unlisted_number_is_shown(tmp_path):
    flags = {"flag_values": np.array([10, 20], np.uint8), "flag_meanings": "forest crops"}
    codes = np.array([[10, 20, 30, 0], [20] * 4], np.uint8)
    cover = raster().drop_dims("region_feature").assign(cover=(("lat", "lon"), codes, flags))
    cover.to_netcdf(tmp_path / "a.nc", engine="h5netcdf", encoding={"cover": {"_FillValue": 0}})
    queries = gb.open(tmp_path / "a.nc").geobatch
    assert list(legend_of(queries.plot())) == ["forest", "crops", "30", "no data"]
    found = queries.sample(lon=[0.9, 2.5, 3.5], lat=[1.5] * 3, method="bilinear")
    assert found.geobatch.to_frame()["cover"].tolist()[:2] == ["forest", "30"]
    with pytest.raises(InputError, match="no mean"):
        queries.zonal_mean((0, 0, 4, 2))


def test_the_names_survive_a_geotiff(tmp_path):
    raster().geobatch.export(tmp_path / "a.tif")
    assert legend_of(gb.open(tmp_path / "a.tif").geobatch.plot()) == legend_of(
        raster().geobatch.plot()
    )


def test_many_classes_have_their_own_colours_and_a_bounded_legend():
    assert len(np.unique(palette(200), axis=0)) == 201
    np.testing.assert_array_equal(palette(200)[:5], palette(5)[:5])
    codes = np.arange(100, dtype=np.int16).reshape(10, 10)
    variable = ("lat", "lon"), codes, {"flag_values": list(range(100))}
    dataset = xr.Dataset({"zone": variable}, {"lat": np.arange(10.0), "lon": np.arange(10.0)})
    assert list(legend_of(dataset.geobatch.plot()))[-2:] == ["29", "and 70 rarer"]


def test_tiles_are_drawn_as_squares_in_the_colours_of_their_classes(tiles_path, build):
    places = build(gb.DeriveJob(tiles_path, features={"w": "wrap"}))
    kinds = build(gb.DeriveJob(places, features={"kind": gb.encoder("kmeans", clusters=2)}))
    joined = gb.open([kinds, places, tiles_path])
    assert joined["kind"].dims[0] == "tile"
    axes, names = joined.geobatch.plot("kind"), joined.geobatch.to_frame()["kind_cluster"]
    [squares] = axes.collections
    assert isinstance(squares, PolyCollection)
    drawn = np.rint(255 * squares.get_facecolors()).tolist()
    assert drawn == [legend_of(axes)[name] for name in names]
    assert joined.geobatch.similar(2, k=1)["tile_count"].values == [3]
