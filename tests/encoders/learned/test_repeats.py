"""A costly encoder computes a repeated place once, and gives the bits that it always gives."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import geobatch as gb
from geobatch.encoders.learned.cpu import CpuPass
from geobatch.encoders.learned.network import Network
from geobatch.errors import ResourceError
from geobatch.places.memory import MEMORY_BYTES, PlaceMemory, memory_bytes
from geobatch.runtime import budget, memories

WIDTH = 8
RANDOM = np.random.default_rng(0)
LAYERS = [
    {"kind": "dense", "weight": RANDOM.normal(size=shape) / 8, "activation": activation}
    for shape, activation in [((200, 16), "sine"), ((200, 200), "relu"), ((WIDTH, 200), "identity")]
]
HARMONICS = gb.encoder("spherical_harmonics", degrees=4)
COSTLY = gb.encoder("network", position=HARMONICS, layers=LAYERS)
LON, LAT = RANDOM.uniform(-180, 180, 5000), RANDOM.uniform(-90, 90, 5000)
VECTORS = COSTLY.encode(lon=LON, lat=LAT)
ODD_PLACES = [(0.0, 0.0), (-0.0, 0.0), (180, 90), (-180, 90), (1, 2), (2, 1), (359, 2), (np.nan, 2)]


@pytest.fixture
def computed(monkeypatch):
    """The number of places in each pass through the layers."""
    counts, fill = [], CpuPass.fill

    def counting(self, out, lon, lat):
        counts.append(len(lon))
        fill(self, out, lon, lat)

    monkeypatch.setattr(CpuPass, "fill", counting)
    return counts


def memory_for(places):
    return PlaceMemory(COSTLY, places * (4 * WIDTH + 33))


def check(memory, chosen):
    found = np.asarray(memory.encode(lon=LON[chosen], lat=LAT[chosen]))
    assert found.tobytes() == VECTORS[chosen].tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@given(places=st.lists(st.sampled_from(ODD_PLACES), min_size=1, max_size=40))
def test_a_repeated_place_has_the_bits_that_it_has_alone(dtype, places):
    encoder = COSTLY.replace(dtype=dtype, normalize=True)
    alone = np.concatenate([encoder.encode(lon=lon, lat=lat) for lon, lat in places])
    lon, lat = np.transpose(places)
    assert encoder.encode(lon=lon, lat=lat).tobytes() == alone.tobytes()
    remembered = PlaceMemory(encoder, 2**12).encode(lon=lon, lat=lat)
    assert np.asarray(remembered).tobytes() == alone.tobytes()


def test_one_call_computes_each_place_once_and_keeps_nothing(computed):
    chosen = RANDOM.integers(0, 50, 3000)
    for _ in range(2):
        check(COSTLY, chosen)
    assert computed == [50, 50]


def test_cheap_networks_and_the_users_classes_see_every_row(computed):
    class Own(Network):
        pass

    class OwnPosition(type(HARMONICS)):
        pass

    cheap = COSTLY.replace(layers=LAYERS[:1])
    own = Own(position=HARMONICS, layers=LAYERS)
    for encoder in (cheap, own, COSTLY.replace(position=OwnPosition(degrees=4))):
        encoder.encode(lon=np.ones(9), lat=np.ones(9))
    assert computed == [9, 9, 9]


def test_threads_that_start_on_the_same_places_share_the_work(computed):
    memory, blocks = memory_for(5000), [RANDOM.permutation(10_000) % 5000 for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda chosen: check(memory, chosen), blocks))
    assert sum(computed) == 5000


def test_a_failure_leaves_the_places_to_the_other_threads(monkeypatch):
    memory, chosen, fill = memory_for(100), np.arange(200) % 100, CpuPass.fill
    claimed, released = threading.Event(), threading.Event()

    def failing_once(*arguments):
        if claimed.is_set():
            return fill(*arguments)
        claimed.set()
        released.wait(30)
        raise MemoryError

    monkeypatch.setattr(CpuPass, "fill", failing_once)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(check, memory, chosen)
        assert claimed.wait(30)
        second = pool.submit(check, memory, chosen)
        time.sleep(0.05)  # for it to start waiting. It must succeed either way
        released.set()
        assert isinstance(first.exception(30), MemoryError)
        second.result(30)


def test_places_that_recur_only_in_later_blocks_are_computed_twice_at_most(computed):
    memory = memory_for(100)
    for _ in range(5):
        check(memory, np.arange(100))
    assert computed == [100, 100]


def test_a_full_memory_keeps_its_places_until_the_table_moves_on(computed):
    memory, early = memory_for(100), np.arange(300) % 100
    for chosen in (early, np.arange(1000, 1400), np.r_[early, 2000, 2000], early):
        check(memory, chosen)
    assert computed == [100, 400, 1]
    computed.clear()
    for _ in range(3):
        check(memory, early + 100)
    assert computed == [100]


@given(blocks=st.lists(st.lists(st.integers(0, 30), max_size=40), max_size=8))
def test_a_small_memory_gives_the_same_bits_in_any_order(blocks):
    memory = memory_for(7)
    for chosen in blocks:
        check(memory, np.array(chosen, int))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_job_computes_each_place_once_and_verify_does_so_again(dtype, computed, tmp_path):
    chosen = RANDOM.integers(0, 60, 3001)
    table = pd.DataFrame({"lon": LON[chosen], "lat": LAT[chosen]})
    table.loc[:299, "lon"] = np.nan
    features = {"e": COSTLY.replace(dtype=dtype)}
    job = gb.TableJob(table, features=features, block_size=2**14, chunk_size=2**10)
    stored = job.run(path := tmp_path / "out.zarr", progress=False).e.values
    assert sum(computed) == 60
    assert not memories._in_use
    np.testing.assert_array_equal(stored, job.to_xarray().e.values)
    computed.clear()
    assert gb.verify(path)
    assert sum(computed) > 3 * 60


def test_the_memory_counts_once_for_each_process_towards_what_a_worker_needs(tmp_path, monkeypatch):
    job = gb.TableJob(pd.DataFrame({"lon": LON, "lat": LAT}), features={"e": COSTLY, "w": "wrap"})
    plan = job.plan()
    assert VECTORS.nbytes < plan.shared_bytes < MEMORY_BYTES == memory_bytes(COSTLY, 10**9)
    assert "repeated places: up to" in str(plan)
    assert not gb.GridJob(resolution=1, features=COSTLY).plan().shared_bytes

    def run_with_room_for(share):
        usable = 2 * plan.task_bytes + share * plan.shared_bytes
        monkeypatch.setattr(budget, "MEMORY_LIMIT", int(usable / 0.8))
        return job.run(tmp_path / "out.zarr", workers=2)

    with pytest.raises(ResourceError, match="and repeated places take"):
        run_with_room_for(0.9)
    np.testing.assert_array_equal(run_with_room_for(1.1).e, VECTORS)


def test_a_worker_keeps_the_memory_between_tasks_and_then_frees_it(monkeypatch):
    shared, freed = memories.SharedMemories(lingers=True), threading.Event()
    with shared.borrowed() as borrowed:
        weakref.finalize(memory := borrowed.of("e", COSTLY), freed.set)
        assert borrowed.of("in_pytorch", COSTLY.replace(device="torch:cpu")) is None
    del borrowed
    monkeypatch.setattr(memories, "_IDLE_SECONDS", 0)
    with shared.borrowed() as borrowed:
        assert borrowed.of("e", COSTLY) is memory
    del borrowed, memory
    assert freed.wait(30)
