import numpy as np
import pandas as pd
import pytest
import shapely

import geobatch as gb
from geobatch.encoders import Dense, Network
from geobatch.jobs.tiles import TileJob
from geobatch.store import chunks, shards
from tests.maps import frame, in_degrees

HARMONICS = gb.encoder("spherical_harmonics", degrees=4)
# A triangle with a hole, and an island on each side of the antimeridian.
LAND = shapely.union_all(
    [
        shapely.Polygon([(-60, -40), (40, -40), (0, 60)], [shapely.box(-20, -20, 0, 0).exterior]),
        shapely.box(170, 10, 180, 20),
        shapely.box(-180, 10, -172, 20),
    ]
)


@pytest.fixture(scope="session")
def world_path(build):
    return build(gb.GridJob(resolution=2, features={"h": HARMONICS}))


@pytest.fixture(scope="session")
def land_path(build):
    return build(gb.GridJob(resolution=2, features={"h": HARMONICS}, mask=LAND))


@pytest.fixture(scope="session")
def europe_path(build):
    bounds = (3_000_000, 2_000_000, 5_000_000, 3_500_000)
    job = gb.GridJob(resolution=25_000, crs="EPSG:3035", bounds=bounds, features={"h": HARMONICS})
    return build(job)


@pytest.fixture(scope="session")
def pacific_path(build):
    return build(gb.GridJob(resolution=0.5, bounds=(170, -10, -170, 10), features={"h": HARMONICS}))


@pytest.fixture(scope="session")
def mixed_path(build):
    """Masked, with a variable of each kind."""
    weight = np.random.default_rng(0).normal(size=(8, HARMONICS.width))
    features = {
        "narrow": Network(position=HARMONICS, layers=[Dense(weight=weight)], dtype="int8"),
        "half": HARMONICS.replace(dtype="float16"),
        "ids": gb.encoder("buckets", lon_boundaries=[-30, 0], lat_boundaries=[0, 30]),
    }
    return build(gb.GridJob(resolution=2, features=features, mask=LAND))


@pytest.fixture(scope="session")
def places():
    random, count = np.random.default_rng(0), 5000
    table = pd.DataFrame(
        {
            "longitude": random.uniform(-180, 180, count),
            "latitude": random.uniform(-90, 90, count),
            "name": [f"place {number}" for number in range(count)],
            "distance": random.uniform(0, 9, count),
            "seen": pd.date_range("2020", periods=count, freq="h"),
            "visits": pd.array([None, *range(1, count)], "Int64"),
        }
    )
    table.loc[7, "longitude"] = np.nan
    return table


@pytest.fixture(scope="session")
def table_path(build, places):
    return build(gb.TableJob(places, features={"h": HARMONICS}))


@pytest.fixture(scope="session")
def tiles_path(build):
    """Six tiles in two rows, the nth with n kiosks."""
    corners = [(1000 * (tile % 3), 1000 * (tile // 3)) for tile in range(6)]
    kiosks = [
        shapely.Point(x + 100 * (kiosk + 1), y + 500)
        for tile, (x, y) in enumerate(corners)
        for kiosk in range(tile + 1)
    ]
    layer = frame(in_degrees(kiosks), kind=["kiosk"] * len(kiosks))
    return build(TileJob(layer, class_column="kind", resolution=250))


@pytest.fixture
def mixed(mixed_path):
    return gb.open(mixed_path)


@pytest.fixture
def table(table_path):
    return gb.open(table_path)


@pytest.fixture
def tiled(tiles_path):
    return gb.open(tiles_path)


@pytest.fixture
def world(world_path):
    return gb.open(world_path)


@pytest.fixture
def land(land_path):
    return gb.open(land_path)


@pytest.fixture
def europe(europe_path):
    return gb.open(europe_path)


@pytest.fixture
def pacific(pacific_path):
    return gb.open(pacific_path)


@pytest.fixture
def chunks_read(monkeypatch):
    """The content of each chunk that is decoded from now on."""
    seen, decode = [], shards.decode_chunk

    def record(array, data):
        seen.append(data)
        return decode(array, data)

    monkeypatch.setattr(shards, "decode_chunk", record)
    monkeypatch.setattr(chunks, "_has_kernel", lambda: False)
    return seen
