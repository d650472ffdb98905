import matplotlib.pyplot as plt
import numpy as np
import odc.geo.xr  # noqa: F401
import pytest

from geobatch.errors import InputError, SettingsError
from geobatch.query import pictures

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def shown_at(axes, x, y):
    """Return the value that the image has at a place on the map."""
    [image] = axes.images
    left, right, bottom, top = image.get_extent()
    rows, columns = image.get_array().shape[:2]
    return image.get_array()[
        int((y - top) / (bottom - top) * rows), int((x - left) / (right - left) * columns)
    ]


@pytest.mark.parametrize(
    ("store", "arguments"),
    [
        ("land", {}),
        ("europe", {"lon": 2.35, "lat": 48.85}),
        ("pacific", {"feature": 3}),
        ("mixed", {"variable": "ids"}),
        ("table", {}),
        ("table", {"variable": "visits"}),
        ("table", {"like": 3}),
        ("tiled", {}),
    ],
)
def test_every_plot_has_a_title_axes_and_a_key(request, store, arguments):
    axes = request.getfixturevalue(store).geobatch.plot(**arguments)
    axes.figure.canvas.draw()
    assert all([axes.get_title(), axes.get_xlabel(), axes.get_ylabel()])
    bars = [other.get_ylabel() for other in axes.figure.axes if other is not axes]
    assert any(bars) or "of the variance" in axes.get_legend().get_texts()[0].get_text()


@pytest.mark.parametrize("flip", [1, -1])
def test_a_feature_is_drawn_in_its_place(world, flip):
    name = world.h_feature.values[6]
    axes = world.isel(lat=slice(None, None, flip)).geobatch.plot(feature=name)
    assert shown_at(axes, -75, 41) == world.h[6].sel(lon=-75, lat=41).values
    assert axes.axis() == (-180, 180, -90, 90)


def test_a_similarity_map_peaks_at_the_place(pacific):
    axes = pacific.geobatch.plot(lon=-175.2, lat=3.2)
    assert shown_at(axes, 184.8, 3.2) == pytest.approx(1)
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[184.8, 3.2]])


def test_tiles_are_drawn_as_squares_by_their_entities(tiled):
    [squares] = tiled.geobatch.plot().collections
    np.testing.assert_array_equal(squares.get_array(), tiled.tile_count)
    centres = np.array([path.vertices[:4].mean(axis=0) for path in squares.get_paths()])
    np.testing.assert_allclose(centres.T, [tiled.tile_lon, tiled.tile_lat], atol=1e-6)


@pytest.mark.parametrize("reads", [1, 20, 100])
def test_a_picture_reads_a_bounded_sample(world, reads, chunks_read):
    axes = world.geobatch.plot(feature=0, reads=reads)
    assert reads / 3 < len(chunks_read) <= reads
    assert "one drawn in every" in axes.get_title()


def test_the_colour_map_is_georeferenced_and_clear_where_masked(land):
    colours = land.geobatch.colours()
    np.testing.assert_array_equal(colours.sel(band="alpha") == 255, land.h[0].notnull())
    assert colours.odc.geobox.crs == "EPSG:4326"
    assert colours.odc.geobox.transform[:6] == (2, 0, -180, 0, -2, 90)
    assert "data:image/png" in colours.odc.explore().get_root().render()
    assert land.geobatch.colours(reads=60).odc.geobox.resolution.x > 2


@pytest.mark.parametrize("width", [2, 30, 600])
def test_the_components_are_those_of_a_full_decomposition(width):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(700, width)) * 0.7 ** random.permutation(width) + 5
    _, singular, expected = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    _, axes, variances = pictures._principal_axes(vectors)
    np.testing.assert_allclose(np.abs(expected[:3] @ axes), np.eye(min(width, 3)), atol=1e-6)
    np.testing.assert_allclose(variances, (singular**2 / (singular**2).sum())[:3])


def test_names_from_the_data_stay_text(world, tmp_path):
    text = r"<script>$\nosuchcommand$"
    odd = world.rename(h=text).assign_coords(h_feature=[f"{text}{n}" for n in range(16)])
    with plt.rc_context({"svg.fonttype": "none"}):
        odd.geobatch.plot(feature=1).figure.savefig(tmp_path / "map.svg")
    assert r"&lt;script&gt;$\nosuchcommand$1" in (tmp_path / "map.svg").read_text()
    assert "<script>" not in odd.geobatch.sample(lon=0, lat=0)._repr_html_()


def test_mistakes_are_explained(land):
    with pytest.raises(SettingsError, match="Did you mean"):
        land.geobatch.plot(feature="l1m1")
    with pytest.raises(SettingsError, match="There are 16"):
        land.geobatch.plot(feature=16)
    with pytest.raises(InputError, match="has data"):
        land.geobatch.clip((90, 0, 99, 9)).geobatch.plot()
