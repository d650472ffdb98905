import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapely
import xarray as xr

from geobatch.errors import InputError, StoreError
from geobatch.jobs.tiles import TileJob
from tests.maps import frame, in_degrees

POND = shapely.box(100, 100, 900, 900) - shapely.box(400, 400, 600, 600)
SHAPES = [POND, shapely.LineString([(50, 950), (1900, 950)]), shapely.Point(1525, 75)]
MAP = frame(in_degrees(SHAPES), kind=["lake", "rail", r"$\kiosk$"])


def place(x, y):
    point = in_degrees(shapely.Point(x, y))
    return {"lon": point.x, "lat": point.y}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    out = tmp_path_factory.mktemp("tiles") / "out.zarr"
    return TileJob(MAP, class_column="kind").run(out, progress=False)


def test_a_tile_is_one_hot_classes_beside_mpp(dataset):
    matrix = dataset.geobatch.tile(1)
    np.testing.assert_array_equal(matrix[:, :3], [[1, 0, 0], [0, 0, 1]])
    np.testing.assert_array_equal(matrix[:, 3:], dataset["mpp"][2:])
    assert matrix.sel(feature="x10_y1")[0] == pytest.approx(1, abs=1e-5)
    assert matrix["source_id"].values.tolist() == ["frame/2", "frame/1"]
    assert matrix["geometry"].values[1].length == pytest.approx(900)
    for same in (
        dataset.geobatch.tile(-1),
        dataset.geobatch.tile("32632_541000_5220000"),
        dataset.geobatch.tile_at(**place(1000, 999)),
        dataset.isel(tile=[1]).geobatch.tile(0),
        dataset.compute().geobatch.tile(1),
    ):
        xr.testing.assert_identical(same, matrix)


def test_of_overlapping_tiles_the_most_centred_is_found():
    dataset = TileJob(MAP, stride=250).to_xarray()
    assert dataset.geobatch.tile_at(**place(720, 520))["tile_id"] == "32632_540250_5220000"


@pytest.mark.parametrize(("lon", "lat"), [(180, -17), (-179.9999, 0), (77, 89.9999), (0, -90)])
def test_a_point_finds_its_own_tile_anywhere(lon, lat):
    dataset = TileJob(frame([shapely.Point(lon, lat)])).to_xarray()
    assert dataset.geobatch.tile_at(lon=lon, lat=lat)["source_id"] == "frame/0"


def test_what_is_not_there_is_explained(dataset):
    for call, message in [
        (lambda: dataset.geobatch.tile(2), "there are 2"),
        (lambda: dataset.geobatch.tile("Vaduz"), "No tile has the id"),
        (lambda: dataset.geobatch.tile_at(**place(-1, 500)), "No tile holds"),
        (lambda: dataset.geobatch.tile_at(lon=47, lat=99), "beyond"),
        (lambda: dataset.isel(entity=slice(1, None)).geobatch.tile(0), "Select along tile"),
        (lambda: dataset.sortby("label").geobatch.tile(0), "sorted or selected along entity"),
        (lambda: dataset.compute().isel(entity=slice(None, None, -1)).geobatch.tile(0), "entity"),
        (lambda: dataset.isel(category=[2, 1, 0]).geobatch.tile(0), "along category"),
        (lambda: dataset.isel(category=[0, 1]).geobatch.tile(0), "along category"),
        (lambda: dataset.drop_vars("geometry").geobatch.tile(0), r"lacks geometry\(entity\)"),
        (lambda: dataset.where(dataset.tile_count > 1).geobatch.tile(0), "not with where"),
        (lambda: dataset.geobatch.plot(like=0), "Embed its tiles first"),
        (lambda: dataset.geobatch.plot_tile(0, entity=2), "the tile has 2"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(StoreError, match="no tiles"):
        xr.Dataset().geobatch.tile(0)


def test_a_plot_shows_the_shapes_and_an_encoding(dataset):
    plt.switch_backend("agg")
    figure = dataset.geobatch.plot_tile(0, entity=0)
    figure.canvas.draw()
    pixels = np.asarray(figure.canvas.buffer_rgba())[::-1]

    def is_white(x, y):
        column, row = figure.axes[0].transData.transform((x, y)).astype(int)
        return pixels[row, column].min() > 240

    assert [is_white(*at) for at in [(200, 200), (500, 500), (50, 50)]] == [False, True, True]
    shown = figure.axes[1].collections[0].get_array()
    np.testing.assert_array_equal(shown, dataset["mpp"][0].values.reshape(20, 20))
    other = dataset.geobatch.plot_tile(1, entity=0)
    other.canvas.draw()  # a name with dollar signs is not read as mathematics
    assert [text.get_text() for text in other.legends[0].get_texts()] == [r"$\kiosk$", "rail"]
    plt.close("all")
