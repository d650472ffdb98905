import numpy as np
import pandas as pd
import pytest
import shapely

import geobatch as gb
from geobatch.encoders import Dense, Network
from tests.maps import frame, in_degrees

HARMONICS = gb.encoder("spherical_harmonics", degrees=4)


@pytest.fixture(scope="session")
def rows_path(build):
    """Sorted from west to east, with a missing place in every 97th row."""
    random, count = np.random.default_rng(0), 40_000
    lon = np.sort(random.uniform(-180, 180, count))
    lon[::97] = np.nan
    table = pd.DataFrame({"lon": lon, "lat": random.uniform(-60, 60, count)})
    table = table.assign(name=[f"place {row}" for row in range(count)], price=np.arange(count) / 2)
    cells = gb.encoder("bucket_cross", bins=3, bounds=(-180, -90, 180, 90))
    return build(gb.TableJob(table, features={"h": HARMONICS, "cell": cells}))


@pytest.fixture(scope="session")
def raster_path(build):
    """Masked, with a float32 and an int8 variable."""
    layer = Dense(weight=np.random.default_rng(0).normal(size=(8, HARMONICS.width)))
    features = {"h": HARMONICS, "narrow": Network(position=HARMONICS, layers=[layer], dtype="int8")}
    land = shapely.Polygon([(-170, -60), (150, -70), (100, 70)])
    return build(gb.GridJob(resolution=1.5, features=features, mask=land))


@pytest.fixture(scope="session")
def villages():
    """Tiles in which only the other entities tell a point's class: all are of one kind."""
    random, shapes, kinds = np.random.default_rng(0), [], []
    for x, y in np.ndindex(24, 24):
        count = random.integers(3, 12)
        shapes += list(shapely.points(1000 * np.add((x, y), random.uniform(0.1, 0.9, (count, 2)))))
        kinds += [random.choice(["barn", "house", "shop"])] * count
    return frame(in_degrees(shapes), kind=kinds)


@pytest.fixture(scope="session")
def tiles_path(build, villages):
    return build(gb.TileJob(villages, class_column="kind", resolution=250))
