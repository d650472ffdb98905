"""Stores that are derived from other stores, and from anyone's rasters."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import rasterio.warp
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

import geobatch as gb
from geobatch.encoders import Dense
from geobatch.errors import DamagedStoreError, InputError, SettingsError, StoreError
from geobatch.store.layout import BlockGroup, Grain, Variable
from geobatch.training import Batches
from tests.maps import frame, in_degrees
from tests.processes import geobatch, shard_times

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(12, 16))
EMBEDDING = gb.encoder(
    "network",
    position=gb.encoder("spherical_harmonics", degrees=4),
    layers=[Dense(weight=WEIGHT, activation="sine")],
)
HEAD = gb.encoder("network", layers=[Dense(weight=WEIGHT[:3, :12])])
LAND = shapely.box(-100, -50, 60, 70)
SMALL = {"block_size": 2**14, "chunk_size": 2**11}


def head(vectors, dim):
    weight = xr.DataArray(WEIGHT[:3, :12], dims=("head_feature", dim))
    return xr.dot(vectors, weight, dim=dim)


def assert_is_head(derived, vectors, dim, atol=1e-5):
    expected = head(vectors, dim).transpose(*derived["head"].dims)
    np.testing.assert_allclose(derived["head"], expected, atol=atol)


@pytest.fixture(scope="module")
def world(build):
    return build(gb.GridJob(resolution=2, mask=LAND, features={"e": EMBEDDING}))


@pytest.fixture(scope="module")
def listings(build):
    lon, lat = RANDOM.uniform(-60, 60, (2, 3000))
    lon[5] = np.nan
    rooms = pd.array(RANDOM.integers(1, 9, 3000), "Int64")
    rooms[7] = None
    table = pd.DataFrame({"lon": lon, "lat": lat, "rooms": rooms, "name": [*map(str, lat)]})
    return build(gb.TableJob(table.rename_axis("id"), features={"e": EMBEDDING}, text=["name"]))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_raster_keeps_its_places_and_its_mask(dtype, build, out):
    features = {"e": EMBEDDING.replace(dtype=dtype)}
    source = build(gb.GridJob(resolution=2, mask=LAND, features=features))
    job = gb.DeriveJob(source, features={"head": HEAD, "w": "wrap"}, **SMALL)
    derived, stored = job.run(out), gb.open(source)
    xr.align(derived, stored, join="exact")
    assert_is_head(derived, stored.e, "e_feature")
    np.testing.assert_array_equal(derived.w[0].isnull(), stored.e[0].isnull())
    xr.testing.assert_allclose(job.to_xarray().load(), derived.load())
    verdict = gb.verify(out)
    assert (verdict.damaged, verdict.not_recomputed, verdict.recomputed) == ({}, None, 8)
    assert sum(len(batch["head"]) for batch in Batches(out)) == stored.e[0].count()


def test_a_mask_narrows_the_sources_and_the_fit(world, out, tmp_path):
    east = shapely.box(0.5, -89, 170, 89)
    derived = gb.DeriveJob(world, mask=east, features={"pc": gb.encoder("pca", components=2)})
    derived = derived.run(out)
    expected = gb.open(world).e[0].notnull() & (derived.lon > 0)
    np.testing.assert_array_equal(derived.pc[0].notnull(), expected)
    means = derived.pc.weighted(np.cos(np.radians(derived.lat))).mean(["lat", "lon"])
    np.testing.assert_allclose(means, 0, atol=1e-5)
    again = gb.DeriveJob(out, features="wrap").run(tmp_path / "again.zarr")
    np.testing.assert_array_equal(again.wrap[0].notnull(), expected)


@pytest.mark.parametrize(("sample", "error"), [("all", 1e-3), (3000, 0.03)])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_a_fit_is_weighted_by_area(crs, sample, error, build, out):
    """On a sphere the height above the equator is uniform, so its variance is a third."""
    size = {"EPSG:4326": 1, "EPSG:3857": 2e5}[crs]
    source = build(gb.GridJob(resolution=size, crs=crs, features="cartesian3d"))
    pca = gb.encoder("pca", components=3, sample=sample)
    fitted = gb.DeriveJob(source, features=pca).run(out).geobatch.encoder("pca")
    np.testing.assert_allclose(fitted.variances, 1 / 3, atol=error + 0.005 * (crs != "EPSG:4326"))


def test_the_blocks_have_no_say_in_a_fit_but_the_seed_has(world):
    def regions(seed, **sizes):
        kmeans = gb.encoder("kmeans", clusters=5, sample=500, seed=seed)
        return gb.DeriveJob(world, features=kmeans, **sizes).to_xarray().kmeans.values

    np.testing.assert_array_equal(regions(0), regions(0, **SMALL))
    assert (regions(0) != regions(1)).any()


def test_classes_are_named_integers(world, out):
    vectors = gb.open(world).e.stack(cell=["lat", "lon"]).T.values
    known = np.isfinite(vectors[:, 0])
    labels = np.where(vectors[known, 0] > 0, "open water", "forest")
    model = LogisticRegression().fit(vectors[known], labels)
    cover = (
        gb.DeriveJob(world, features={"cover": gb.encoder("predict", model=model)}).run(out).cover
    )
    assert cover.attrs["geobatch:class_names"] == ["forest", "open water"]
    assert (cover.attrs["flag_values"], cover.attrs["flag_meanings"]) == (
        [0, 1],
        "forest open_water",
    )
    codes = cover.values.ravel()
    np.testing.assert_array_equal(model.classes_[codes[known]], model.predict(vectors[known]))
    assert (codes[~known] == -1).all()


def test_a_table_keeps_its_columns_and_offers_them(listings, out):
    stored = gb.open(listings)
    inputs = np.column_stack([stored.e, stored.rooms])
    whole = np.isfinite(inputs).all(axis=1)
    model = Ridge().fit(inputs[whole], stored.lat[whole])
    features = {
        "head": HEAD,
        "guess": gb.encoder("predict", model=model, input=["e", "rooms"]),
        "pc": gb.encoder("pca", components=2, input=["rooms", "e"]),
        "cell": gb.encoder("buckets", strategy="quantile", bins=4),
    }
    derived = gb.DeriveJob(listings, features=features, **SMALL).run(out)
    assert_is_head(derived, stored.e, "e_feature")
    np.testing.assert_allclose(derived.guess[whole, 0], model.predict(inputs[whole]), atol=1e-3)
    assert np.flatnonzero(derived.pc[:, 0].isnull()).tolist() == [5, 7]
    assert np.bincount(derived.cell[whole, 0].astype(int)).min() > 740
    kept = ["lon", "lat", "rooms", "name"]
    pd.testing.assert_frame_equal(*(one.geobatch.to_frame()[kept] for one in (derived, stored)))
    assert not gb.verify(out, models=[model]).not_recomputed


def test_a_table_job_takes_columns_as_vectors(out):
    table = pd.DataFrame(RANDOM.normal(size=(50, 3)), columns=["lon", "lat", "a"])
    pca = gb.encoder("pca", components=2, input=["a", "lat"])
    expected = pca.fit_encode(a=table.a, lat=table.lat)
    np.testing.assert_allclose(gb.TableJob(table, features=pca).run(out).pca, expected, atol=1e-6)


def test_tiles_become_rows(build, out):
    shapes = in_degrees([shapely.Point(200, 300), shapely.box(800, 100, 2300, 400)])
    tiles = gb.open(source := build(gb.TileJob(frame(shapes, k=["a", "b"]), class_column="k")))
    derived = gb.DeriveJob(source, features="direct").run(out)
    np.testing.assert_array_equal(derived.tile_id, tiles.tile_id)
    np.testing.assert_array_equal(derived.tile, range(tiles.sizes["tile"]))
    np.testing.assert_array_equal(derived.lon, tiles.tile_lon)
    assert derived.direct.notnull().all()
    with pytest.raises(SettingsError, match="has no variable of vectors"):
        gb.DeriveJob(source, features="pca").plan()


@pytest.fixture
def scene(tmp_path):
    """A south-up map in tiles that are no power of two, with a gap."""
    levels = RANDOM.integers(-100, 100, (12, 70, 100), np.int8)
    levels[:, :20, :30] = -128
    transform = rasterio.Affine(10, 0, 500_000, 0, 10, 4_000_000)
    tiled = {"nodata": -128, "tiled": True, "blockxsize": 48, "blockysize": 48}
    path = tmp_path / "scene.tif"
    with rasterio.open(path, "w", "GTiff", 100, 70, 12, 32633, transform, "int8", **tiled) as file:
        file.write(levels)
    return path


def test_a_geotiff_is_decoded_and_keeps_its_cells(scene, out):
    job = gb.DeriveJob(scene, decode="alphaearth", features={"head": HEAD, "d": "direct"}, **SMALL)
    derived = job.run(out)
    with rasterio.open(scene) as file:
        levels = np.ma.filled(file.read(masked=True).astype(float), np.nan) / 127.5
        x, y = file.xy(30, 40)
        [lon], [lat] = rasterio.warp.transform(file.crs, 4326, [x], [y])
    assert_is_head(derived, xr.DataArray(levels * abs(levels), dims=("b", "y", "x")), "b")
    assert (derived.x[40], derived.y[30]) == (x, y)
    found = derived.geobatch.sample(lon=[lon], lat=[lat])
    np.testing.assert_array_equal(found["head"][0], derived["head"][:, 30, 40])
    np.testing.assert_allclose(found.d, gb.encoder("direct").encode(lon=[lon], lat=[lat]), 1e-6)
    assert derived["head"].chunksizes["x"][0] % 48 == 0
    assert not gb.verify(out).not_recomputed


@pytest.fixture
def cube():
    """Cells that are not square, south-up, on 0..360, with centres on the poles and a time axis."""
    values = RANDOM.normal(size=(5, 19, 24, 12)).astype("f4")
    values[2, 3, 4, 0] = np.nan
    coordinates = {
        "time": pd.date_range("2020", periods=5, freq="YS"),
        "latitude": np.linspace(-90, 90, 19, dtype="f4"),
        "longitude": np.arange(24, dtype="f4") * 15,
    }
    height = (("latitude", "longitude"), RANDOM.normal(size=(19, 24)))
    return xr.Dataset({"e": ((*coordinates, "band"), values), "height": height}, coordinates)


@pytest.mark.parametrize("form", ["zarr", "in memory", "dask"])
def test_a_cube_keeps_its_axes(form, cube, out, tmp_path):
    source = cube if form == "in memory" else cube.chunk(time=1, latitude=7)
    if form == "zarr":
        source.to_zarr(source := tmp_path / "cube.zarr", consolidated=False)
    both = gb.encoder("pca", input=["height", "e"], components=2, dtype="int8")
    mask = shapely.box(-40, -26, 50, 56)
    job = gb.DeriveJob(source, features={"head": HEAD, "w": "wrap", "pc": both}, **SMALL)
    derived = job.run(out)
    xr.align(derived, cube, join="exact")
    assert derived["head"].dims == ("time", "head_feature", "latitude", "longitude")
    assert derived.w.dims == ("w_feature", "latitude", "longitude")
    assert_is_head(derived, cube.e, "band")
    inputs = {"height": np.tile(cube.height.values.ravel(), 5), "e": cube.e.values.reshape(-1, 12)}
    expected = derived.geobatch.encoder("pc").encode(**inputs)
    np.testing.assert_allclose(
        derived.pc.transpose(..., "pc_feature").values.reshape(-1, 2), expected, atol=0.03
    )
    found = derived.geobatch.sample(lon=[-15], lat=[10])
    np.testing.assert_array_equal(found.pc[0], derived.pc.sel(longitude=345, latitude=10))
    xr.testing.assert_allclose(job.to_xarray().load(), derived.load())
    masked = gb.DeriveJob(out, mask=mask, features=gb.encoder("kmeans", input="head")).to_xarray()
    inside = ((cube.latitude >= -30) & (cube.latitude <= 60)) & ((cube.longitude + 45) % 360 <= 90)
    np.testing.assert_array_equal(masked.kmeans[0, 0] >= 0, inside)


def test_a_dataset_in_memory_is_known_by_its_values(cube, out):
    gb.DeriveJob(cube, features={"head": HEAD}).run(out)
    times = shard_times(out)
    gb.DeriveJob(cube.copy(deep=True), features={"head": HEAD}).run(out)
    assert shard_times(out) == times
    assert "Dataset in memory" in gb.verify(out).not_recomputed
    cube.e[4, 18, 23, 11] += 1
    with pytest.raises(StoreError, match="another value for path"):
        gb.DeriveJob(cube, features={"head": HEAD}).run(out)


def test_selected_rows_in_hand(listings, out):
    some = gb.open(listings).isel(row=slice(3, 900, 2))
    derived = gb.DeriveJob(some, features={"head": HEAD}).run(out)
    assert_is_head(derived, some.e, "e_feature")
    for name in ("name", "rooms", "valid", "id"):
        np.testing.assert_array_equal(derived[name], some[name])


def test_columns_in_hand_keep_their_gaps_zones_and_names(build, out):
    columns = {
        "big": [2**60 + 1, None, 3],
        "text": ["", "a", None],
        "never missing": ["", "a", "b"],
        "when": pa.array([1, None, 10**18], pa.timestamp("ns", "Europe/Paris")),
    }
    table = pa.table({"lon": [-10, 0, 10], "lat": [0, 1, 2], **columns})
    stored = gb.open(build(gb.TableJob(table, features={"e": "wrap"})))
    edited = stored.assign({"a/b": stored.lat.variable, "valid": ("row", ["x", "y", "z"])})
    same = gb.encoder("network", input="big", layers=[Dense(weight=np.eye(1))])
    derived = gb.DeriveJob(edited.assign_coords(lon=stored.lon % 360), features=same).run(out)
    found, kept = derived.geobatch.to_frame(), [*table.column_names, "valid"]
    pd.testing.assert_frame_equal(found[kept], stored.geobatch.to_frame()[kept])
    assert (found["a/b"].tolist(), found.valid_input.tolist()) == ([0, 1, 2], ["x", "y", "z"])
    assert derived.network[:, 0].isnull().values.tolist() == [False, True, False]


def test_axes_that_are_zoned_packed_or_stacked(cube):
    odd = cube.assign_coords(
        time=cube.indexes["time"].tz_localize("Europe/Paris"),
        longitude=("longitude", np.arange(24, dtype="i2"), {"scale_factor": 15.0}),
    )
    derived = gb.DeriveJob(odd, features=HEAD).to_xarray()
    np.testing.assert_array_equal(derived.time, cube.time - np.timedelta64(1, "h"))
    np.testing.assert_array_equal(derived.longitude, cube.longitude)
    series = gb.DeriveJob(cube.e.stack(both=["time", "band"]), features="pca").to_xarray()
    assert series.pca.shape == (16, 19, 24)


def test_a_buffer_is_as_wide_along_both_axes_of_oblong_cells():
    axes = {"lat": np.arange(9.0) * 4, "lon": np.arange(21.0)}
    source = xr.Dataset({"e": (tuple(axes), np.ones((9, 21)))}, axes)
    mask = {"mask": shapely.box(9.9, 15.9, 10.1, 16.1), "mask_buffer": 3}
    kept = gb.DeriveJob(source, features="wrap", **mask).to_xarray().wrap[0].notnull()
    np.testing.assert_array_equal(kept, (abs(kept.lat - 16) <= 4) & (abs(kept.lon - 10) <= 3))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: rows.isel(row=slice(0)), "nothing along row"),
        (lambda rows: rows.isel(e_feature=slice(0)), "no variable of vectors"),
        (lambda rows: rows.assign(e=rows.e.expand_dims(depth=2)), "one dimension of features"),
        (lambda rows: rows.assign_coords(lat=rows.lat * 9), "beyond ±90"),
        (lambda rows: rows.assign(odd=rows.lat * 1j), "odd cannot be kept"),
    ],
)
def test_a_dataset_that_does_not_suit_is_named(edit, cause, listings):
    with pytest.raises(gb.GeobatchError, match=cause):
        gb.DeriveJob(edit(gb.open(listings)), features=HEAD).plan()


@pytest.mark.parametrize("prefix", ["e_", ""])
def test_a_model_is_refused_if_its_columns_were_sorted(prefix, world):
    table = pd.DataFrame(WEIGHT[:, :12], columns=[f"{prefix}e{number}" for number in range(12)])

    def plan(table):
        model = Ridge().fit(table, WEIGHT[:, 12])
        return gb.DeriveJob(world, features=gb.encoder("predict", model=model)).plan()

    plan(table)
    with pytest.raises(SettingsError, match=f"has '{prefix}e10' where the source has '{prefix}e2'"):
        plan(table.sort_index(axis=1))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Zarr's, about the store's own folder
def test_the_way_to_an_added_or_renamed_variable_is_told(world, tmp_path):
    stored = gb.open(source := shutil.copytree(world, tmp_path / "source.zarr"))
    xr.Dataset({"f": stored.e.variable.compute()}).drop_attrs().to_zarr(source, mode="a")
    fitted = gb.encoder("pca", input="e", components=2).fit(e=WEIGHT[:, :12])
    with pytest.raises(SettingsError, match=r"replace\(input="):
        gb.DeriveJob(stored.rename(e="f"), features=fitted).plan()
    with pytest.raises(SettingsError, match=r"f was added.*geobatch\.open"):
        gb.DeriveJob(source, features=fitted.replace(input="f")).plan()
    found = gb.DeriveJob(gb.open(source), features={"a": fitted, "b": fitted.replace(input="f")})
    np.testing.assert_array_equal(*(found.to_xarray()[name] for name in "ab"))


def test_a_fine_source_is_interpolated_within_the_bound(tmp_path, out):
    axes = {"lat": 40 + np.arange(300) / 200, "lon": 179 + np.arange(330) / 160}
    source = xr.Dataset({"e": (("b", *axes), np.ones((12, 300, 330), "f4"))}, axes)
    layers = [
        Dense(weight=RANDOM.normal(size=size) / 9, activation="sine")
        for size in ((512, 16), (512, 512), (8, 512))
    ]
    costly = EMBEDDING.replace(layers=layers)
    job = gb.DeriveJob(source.chunk(lat=90, lon=110), features={"n": costly, "head": HEAD})
    assert any("interpolated" in key for key in job.plan().summary)
    exact = costly.encode_grid(**axes)
    assert (abs(job.run(out).n - exact) <= costly.tolerance * abs(exact).max(axis=0)).all()


def test_repair_needs_the_unchanged_source(world, out, tmp_path):
    source = shutil.copytree(world, tmp_path / "source.zarr")
    job = gb.DeriveJob(source, features=gb.encoder("kmeans", clusters=4), **SMALL)
    expected = job.run(out).load()
    shutil.rmtree(out / "kmeans/c")
    assert gb.verify(out, repair=True).repaired
    xr.testing.assert_equal(gb.open(out).load(), expected)

    gb.GridJob(resolution=2, mask=LAND, features={"e": EMBEDDING}).run(source, overwrite=True)
    with pytest.raises(StoreError, match=r"source\.zarr has changed"):
        job.run(out)
    for cause in ("has changed since", "is gone"):
        verdict = gb.verify(out)
        assert (bool(verdict), verdict.recomputed) == (True, 0)
        assert cause in str(verdict)
        shutil.rmtree(source, ignore_errors=True)
    shutil.rmtree(out / "kmeans/c")
    with pytest.raises(DamagedStoreError, match=r"cannot be repaired.*is gone"):
        gb.verify(out, repair=True)


def test_a_lost_column_is_copied_again(listings, out):
    expected = gb.DeriveJob(listings, features={"head": HEAD}).run(out).load()
    shutil.rmtree(out / "name/c")
    assert gb.verify(out, repair=True).repaired
    xr.testing.assert_equal(gb.open(out).load(), expected)


def test_a_source_that_changes_in_mid_run_is_never_committed(scene, out):
    class Meddling:
        def predict(self, vectors):
            if len(vectors) > 2:
                scene.touch()
            return vectors[:, 0]

    with pytest.raises(InputError, match="has changed since"):
        gb.DeriveJob(scene, features=gb.encoder("predict", model=Meddling())).run(out)
    with pytest.raises(StoreError, match="unfinished"):
        gb.open(out)


@pytest.mark.parametrize("fate", ["kept", "rebuilt", "deleted"])
def test_an_interrupted_job_resumes_only_on_its_own_source(fate, out, tmp_path):
    stop, source = tmp_path / "stop", tmp_path / "source.zarr"

    class Stopping:
        def predict(self, vectors):
            assert len(vectors) == 2 or vectors[0, 2] > 0 or not stop.exists()
            return vectors[:, 0]

    (first := gb.GridJob(resolution=2, features="cartesian3d", **SMALL)).run(source)
    job = gb.DeriveJob(source, features=gb.encoder("predict", model=Stopping()), **SMALL)
    stop.touch()
    with pytest.raises(InputError, match="predict failed"):
        job.run(out)
    stop.unlink()
    if fate != "kept":
        shutil.rmtree(source)
        with pytest.raises(InputError, match=r"no file at .*source\.zarr"):
            job.run(out)
    if fate == "rebuilt":
        first.run(source)
        with pytest.raises(StoreError, match=r"source\.zarr has changed"):
            job.run(out)
    if fate != "deleted":
        derived = job.run(out, overwrite=fate == "rebuilt")
        np.testing.assert_array_equal(derived.predict[0], gb.open(source).cartesian3d[0])


def test_verify_checks_hashes_while_the_source_is_unfinished(world, out, tmp_path):
    gb.DeriveJob(source := shutil.copytree(world, tmp_path / "in.zarr"), features=HEAD).run(out)
    shutil.rmtree(source)
    shutil.copytree(Path(__file__).parents[1] / "store/released/v1-runs/grid-interrupted", source)
    assert "is being built again" in gb.verify(out).not_recomputed


def test_a_model_never_enters_the_store(world, out):
    model = Ridge().fit(WEIGHT[:, :12], WEIGHT[:, 12])
    gb.DeriveJob(world, features=gb.encoder("predict", model=model)).run(out)
    stored = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert b"sklearn" not in stored
    assert model.coef_.tobytes() not in stored
    times, again = shard_times(out), pickle.loads(pickle.dumps(model))
    gb.DeriveJob(world, features=gb.encoder("predict", model=again)).run(out)
    assert shard_times(out) == times
    with pytest.raises(StoreError, match="different job"):
        gb.DeriveJob(
            world, features=gb.encoder("predict", model=Ridge(2).fit(WEIGHT[:, :12], WEIGHT[:, 12]))
        ).run(out)


def test_the_command_and_verify_without_the_model(world, out, tmp_path, cli):
    assert cli("derive", world, "-e", "pc=pca:components=3", "-o", out)[0] == 0
    assert gb.open(out).pc.shape == (3, 90, 180)
    assert "pc" in cli("derive", world, "-e", "pc=pca:components=3", "--dry-run")[1]
    model = Ridge().fit(WEIGHT[:, :12], WEIGHT[:, 13])
    gb.DeriveJob(world, features=gb.encoder("predict", model=model)).run(out, overwrite=True)
    said = geobatch("verify", out).stdout
    assert "this Ridge is not at hand" in said
    assert "The store is whole" in said


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"features": gb.encoder("pca", input="f")}, "takes 'f', which the source does not have"),
        ({"features": "pca"}, "cannot give 16 components, because e has only 12"),
        ({"features": gb.encoder("network", layers=[Dense(weight=WEIGHT)])}, "takes 16 values"),
        ({"features": gb.encoder("buckets", strategy="quantile")}, "has to learn"),
        ({"features": "wrap", "decode": "tessera"}, "needs no decode"),
        ({"features": "kmeans", "mask": shapely.box(100, 0, 110, 9)}, "nothing to fit to"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(settings, cause, world, out):
    with pytest.raises(gb.GeobatchError, match=cause):
        gb.DeriveJob(world, **settings).run(out)
    assert not out.exists()


def test_the_source_is_never_the_output(world, listings):
    for source in (world, gb.open(world).isel(lat=slice(9)), xr.open_zarr(world)):
        for output in (world, world / "inner.zarr"):
            with pytest.raises(SettingsError, match="would change the source"):
                gb.DeriveJob(source, features="wrap").run(output, overwrite=True)
    with pytest.raises(SettingsError, match="has 'rooms' already"):
        gb.DeriveJob(listings, features={"Rooms": "wrap"}).plan()
    with pytest.raises(SettingsError, match="derive job"):
        gb.GridJob(resolution=1, features="pca")


@given(
    st.lists(st.tuples(st.integers(1, 9000), st.integers(1, 3000)), min_size=1, max_size=3),
    st.integers(1, 4096),
)
def test_blocks_hold_whole_pieces_of_the_source_and_whole_chunks(axes, width):
    sizes, pieces = ({f"d{n}": axis[part] for n, axis in enumerate(axes)} for part in (0, 1))
    variable = Variable(name="v", dims=tuple(sizes), dtype="float32")
    group = BlockGroup.cut([variable], sizes, list(sizes), grain=Grain(pieces, 4 * width))
    [array], piece = group.arrays, np.minimum([*sizes.values()], [*pieces.values()])
    assert not np.mod(array.shards, array.chunks).any()
    block = np.minimum(array.shards, array.shape)
    assert block.prod() * 4 * width <= 2**28
    assert piece.prod() * width > 2**22 or not np.mod(block, piece)[block < array.shape].any()


def test_strips_of_a_prime_length_give_chunks_of_a_useful_size():
    sizes, strip = {"y": 5000, "x": 10_007}, Grain({"y": 1, "x": 10_007}, 32)
    variable = Variable(name="v", dims=("f", *sizes), dtype="float32")
    [array] = BlockGroup.cut([variable], sizes | {"f": 8}, list(sizes), grain=strip).arrays
    assert 2**15 < 4 * np.prod(array.chunks) <= 2**17


def test_the_codes_of_alphaearth_are_never_taken_for_vectors(tmp_path):
    path, transform = tmp_path / "codes.tif", rasterio.Affine(10, 0, 500_000, 0, 10, 4_000_000)
    with rasterio.open(path, "w", "GTiff", 2, 2, 64, 32633, transform, "int8", -128) as file:
        file.descriptions = [f"A{band:02}" for band in range(64)]
    with pytest.raises(InputError, match='Give decode="alphaearth"'):
        gb.DeriveJob(path, features="pca").plan()
    assert gb.DeriveJob(path, features="wrap", decode="alphaearth").plan()


def test_new_attributes_change_a_source_in_zarr_2(cube, out, tmp_path):
    cube.to_zarr(source := tmp_path / "cube.zarr", zarr_format=2, consolidated=False)
    (job := gb.DeriveJob(source, features={"head": HEAD})).run(out)
    file = source / "e/.zattrs"
    file.write_text(file.read_text().replace("{", '{"scale_factor": 2,', 1))
    with pytest.raises(StoreError, match="zattrs has changed"):
        job.run(out)
