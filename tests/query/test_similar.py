import numpy as np
import pytest
import xarray as xr
from distributed import Client

from geobatch.errors import InputError, SettingsError
from geobatch.query.nearby import distances_km
from geobatch.runtime.cluster import connect

VECTOR = np.random.default_rng(0).normal(size=16)


def cosines(array, vector):
    vectors = array.transpose(..., "h_feature").values.astype(np.float64)
    return vectors @ vector / np.linalg.norm(vectors, axis=-1) / np.linalg.norm(vector)


@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds,
        lambda ds: ds.compute(),
        lambda ds: -ds,
        lambda ds: ds.isel(lat=slice(None, 9, -2), h_feature=slice(None, None, -1)),
        lambda ds: ds.geobatch.clip((160, -50, -20, 50)),
    ],
)
def test_the_best_cells_are_those_of_a_full_comparison(land, change):
    dataset = change(land)
    expected = cosines(dataset.h, VECTOR)
    found = dataset.geobatch.similar(VECTOR, k=25)
    np.testing.assert_allclose(found.similarity, -np.sort(-expected, axis=None)[:25], rtol=1e-12)
    np.testing.assert_array_equal(dataset.geobatch.sample(lon=found.lon, lat=found.lat).h, found.h)
    assert (np.abs(found.lon) < 180).all()
    np.testing.assert_allclose(dataset.geobatch.similarity(VECTOR), expected, atol=1e-12)


def test_a_place_is_most_like_itself_unless_its_surroundings_are_left_out(europe):
    paris = {"lon": 2.35, "lat": 48.85}
    for beyond_km in (0, 300):
        found = europe.geobatch.similar(**paris, k=1, beyond_km=beyond_km)
        km = distances_km((2.35, 48.85), found.lon.values, found.lat.values)
        assert beyond_km < km.item() < beyond_km + 25


def test_the_similarity_map_is_lazy(world, chunks_read):
    scores = world.geobatch.similarity(lon=1, lat=1, metric="euclidean")
    assert len(chunks_read) == 1
    expected = np.sqrt(((world.h - world.h.sel(lon=1, lat=1, drop=True)) ** 2).sum("h_feature"))
    np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_k_may_exceed_the_cells_that_have_data(land):
    found = land.geobatch.similar(VECTOR, k=10**6)
    assert found.sizes["point"] == land.h[0].count().compute()


def test_rows_like_a_row_a_vector_or_a_place(table, places):
    vector = table.h[12].values
    order = np.argsort(-cosines(table.h, vector))[:5]
    place = {"lon": places.longitude[12], "lat": places.latitude[12]}
    for found in (
        table.geobatch.similar(12, k=5),
        table.geobatch.similar(vector, k=5),
        table.geobatch.similar(**place, k=5),
        table.assign(h=table.h * 2).geobatch.similar(**place, k=5),
        table.geobatch.near(**place, k=300).geobatch.similar(12, k=5),
    ):
        np.testing.assert_array_equal(found.row, order)
        np.testing.assert_array_equal(found["name"], places["name"][order])
    far = table.geobatch.similar(12, k=5, beyond_km=2000, metric="euclidean")
    assert (distances_km(tuple(place.values()), far.lon.values, far.lat.values) > 2000).all()
    np.testing.assert_array_equal(far.distance_input, places.distance[far.row.values])


def test_a_place_far_from_every_row_stands_for_none(table):
    north = table.geobatch.clip((-180, 60, 180, 90))
    with pytest.raises(InputError, match="km away"):
        north.assign(h=north.h * 2).geobatch.similar(lon=0, lat=-60)


def test_tiles_like_a_tile(tiled):
    angles = np.radians([0, 80, 10, 50, 25, 70])
    embedded = tiled.assign(e=(("tile", "e_feature"), np.c_[np.cos(angles), np.sin(angles)]))
    place = {"lon": float(tiled.tile_lon[0]), "lat": float(tiled.tile_lat[0])}
    for found in (
        embedded.geobatch.similar(tiled.tile_id.values[0], k=3),
        embedded.geobatch.similar(**place, k=3),
    ):
        assert list(found.tile.values) == [0, 2, 4]
    with pytest.raises(InputError, match="vector of floats for each tile"):
        tiled.geobatch.similar(0)


@pytest.mark.slow
def test_the_search_runs_on_the_current_cluster(world):
    expected = world.geobatch.similar(VECTOR)
    with connect(workers=2) as local, Client(local.cluster) as client:
        xr.testing.assert_identical(world.geobatch.similar(VECTOR), expected)
        [executed] = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert executed >= world.h.data.npartitions


@pytest.mark.parametrize(
    ("like", "arguments", "message"),
    [
        (None, {}, "either lon and lat"),
        (VECTOR, {"lon": 0, "lat": 0}, "either lon and lat"),
        (None, {"lon": 100, "lat": 0}, "it is masked"),
        (VECTOR[:3], {}, "has 16 features"),
        (VECTOR * 0, {}, "no direction"),
        (VECTOR * np.nan, {}, "missing values"),
        (VECTOR, {"k": 0}, "1 or more"),
        (VECTOR, {"beyond_km": 5}, "needs a place"),
        (VECTOR, {"metric": "cos"}, "cosine"),
    ],
)
def test_mistakes_are_explained(land, like, arguments, message):
    with pytest.raises((InputError, SettingsError), match=message):
        land.geobatch.similar(like, **arguments)


def test_the_embedding_must_be_clear(mixed):
    with pytest.raises(SettingsError, match="narrow, half"):
        mixed.geobatch.similar(lon=1, lat=31)
    with pytest.raises(InputError, match="ids or codes"):
        mixed.geobatch.similar(lon=1, lat=31, variable="ids")
    for variable in ("narrow", "half"):
        found = mixed.geobatch.similar(lon=1, lat=31, variable=variable, k=1)
        assert (found.lon.item(), found.lat.item()) == (1, 31)
