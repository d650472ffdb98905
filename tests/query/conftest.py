import pytest
import shapely

import geobatch as gb
from geobatch.store import layout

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
def build(tmp_path_factory):
    """Run a job into many shards of several chunks each, and return the store's path."""

    def run(job):
        path = tmp_path_factory.mktemp("query") / "store.zarr"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(layout, "BLOCK_BYTES", 2**17)
            patch.setattr(layout, "CHUNK_BYTES", 2**12)
            job.run(path, progress=False)
        return path

    return run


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
    from geobatch.store import shards

    seen, decode = [], shards.decode_chunk

    def record(array, data):
        seen.append(data)
        return decode(array, data)

    monkeypatch.setattr(shards, "decode_chunk", record)
    return seen
