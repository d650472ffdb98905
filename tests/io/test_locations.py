"""Every kind of storage keeps the same contract."""

import gzip
import io
import itertools
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geobatch.errors import InputError, StoreError
from geobatch.io import absolute, find_files, locate, paths_relative_to, streams
from geobatch.io.ahead import map_ahead
from geobatch.readers.table.source import read_points

DATA = random.Random(0).randbytes(300_000)
AWKWARD = "zürich 100% #1+[a]?.bin"


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return locate(tmp_path if request.param == "local" else request.getfixturevalue("s3").url) / "d"


@pytest.fixture(params=["local", "s3", "http", "http without ranges"])
def readable(request, tmp_path):
    (path := tmp_path / "d").mkdir()
    for name, content in {"data": DATA, "empty": b"", AWKWARD: b"odd"}.items():
        (path / name).write_bytes(content)
    if request.param == "local":
        return locate(path)
    if request.param == "s3":
        return locate(request.getfixturevalue("s3").upload(path))
    server = request.getfixturevalue("http_server")
    server.ranges = request.param == "http"
    return locate(f"{server.url}/d")


def test_a_read_is_a_slice(readable):
    size = len(DATA)
    spans = [(0, None), (0, 4), (7, None), (-9, None), (-2 * size, None), (5, 5), (9, 3), (3, -3)]
    for start, stop in [
        *spans,
        (size - 2, size + 9),
        (size, None),
        (size + 1, size + 2),
        (0, 2**62),
    ]:
        assert (readable / "data").read(start, stop) == DATA[start:stop], (start, stop)
        assert (readable / "empty").read(start, stop) == b"", (start, stop)
    assert (readable / AWKWARD).read() == b"odd"


def test_a_file_is_described_and_a_missing_one_is_not(readable):
    assert (readable / "data").stat().size == len(DATA)
    assert (readable / "empty").stat().size == 0
    assert (readable / "absent").stat() is None
    assert readable.stat() is None
    for read in ("read", "open"):
        with pytest.raises(FileNotFoundError, match="absent"):
            getattr(readable / "absent", read)()


def test_a_stream_seeks_and_reads_like_a_file(readable):
    chance = random.Random(1)
    with pickle.loads(pickle.dumps(readable / "data")).open() as stream:
        for _ in range(20):
            start, count = chance.randrange(len(DATA)), chance.choice([1, 100, 200_000])
            assert stream.seek(start - len(DATA), 2) == start
            assert stream.read(count) + stream.read(3) == DATA[start : start + count + 3]
        stream.seek(11)
        assert stream.read() == DATA[11:]
        assert stream.read(1) == b""
    with (readable / "data").as_path() as path:
        assert (path.name, path.read_bytes()) == ("data", DATA)


def test_a_folder_is_listed_matched_and_deleted(folder):
    names = ["a.csv", "b.txt", AWKWARD, "sub/c.csv", "sub/deep/d.csv", "_SUCCESS"]
    for name in names:
        (folder / name).write(name.encode())
    (sibling := folder.at(f"{folder.url}2") / "e.csv").write(b"e")

    def found(files):
        return {file.url.removeprefix(f"{folder.url}/") for file in files}

    assert set(folder.children()) == {name.partition("/")[0] for name in names}
    assert set(folder.walk()) == {(folder / name).stat() for name in names}
    assert found(find_files(folder)) == set(names[:-1])
    assert found(find_files(folder / "*.csv")) == {"a.csv"}
    assert found(find_files(folder / "s?b/*.csv")) == {"sub/c.csv"}
    assert found(find_files(folder / "**/*.csv")) == {"a.csv", "sub/c.csv", "sub/deep/d.csv"}
    for _ in range(2):
        (folder / "a.csv").delete()
        (folder / "sub").delete()
    assert found(folder.walk()) == {"b.txt", AWKWARD, "_SUCCESS"}
    folder.delete()
    assert folder.children() == []
    assert sibling.read() == b"e"
    with pytest.raises(InputError, match="no file at"):
        find_files(folder)


def test_an_exclusive_write_has_one_winner(folder):
    def wins(number):
        try:
            (folder / "root").write(bytes([number]), exclusive=True)
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(wins, range(8)))
    assert outcomes.count(True) == 1
    assert (folder / "root").read() == bytes([outcomes.index(True)])


def test_no_update_in_a_bucket_is_lost(s3):
    (file := locate(f"{s3.url}/count")).write(b"0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(file.update, [lambda count: b"%d" % (int(count) + 1)] * 8))
    assert file.read() == b"8"


def test_reading_straight_on_takes_few_requests_and_a_copy_is_made_once(s3):
    (file := locate(f"{s3.url}/big.gz")).write(gzip.compress(DATA * 20, 1))
    with file.open() as raw, gzip.open(raw) as stream:
        assert b"".join(iter(lambda: stream.read(4096), b"")) == DATA * 20
    assert len(s3.requests) < 12
    s3.requests.clear()
    for _ in range(3):
        with file.as_path() as path:
            assert path.stat().st_size > len(DATA)
    assert [method for method, _ in s3.requests].count("GET") == 1
    file.write(b"new")
    with file.as_path() as path:
        assert path.read_bytes() == b"new"


def test_a_copy_is_removed_once_it_is_neither_in_use_nor_among_the_latest(http_server, tmp_path):
    def copy_of(name):
        (tmp_path / name).write_text(name)
        return locate(f"{http_server.url}/{name}").as_path()

    paths = []
    with copy_of("held") as held:
        for name in "abcd":
            with copy_of(name) as path:
                paths.append(path)
        assert held.read_text() == "held"
    assert [path.exists() for path in (held, *paths)] == [False, False, False, True, True]


def test_a_web_server_is_read_only(http_server):
    with pytest.raises(StoreError, match="only reads"):
        locate(f"{http_server.url}/out").write(b"")


def test_an_unknown_scheme_is_refused():
    with pytest.raises(InputError, match=r"ftp:// is not supported"):
        locate("ftp://127.0.0.1/points.csv")


def test_a_remote_pipeline_has_its_inputs_beside_it():
    with paths_relative_to("s3://bucket/pipelines"):
        assert absolute("../data/points.csv") == "s3://bucket/data/points.csv"
        assert absolute("/data/points.csv") == "/data/points.csv"


@given(reads=st.lists(st.tuples(st.none() | st.integers(0, 320), st.integers(0, 90))))
def test_held_ranges_are_never_confused(reads):
    data = DATA[:300]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_LEAST_AHEAD", 16)
        patch.setattr(streams, "_MOST_AHEAD", 64)
        raw = streams.RangeReader(lambda start, stop: data[start:stop], len(data))
        ours, plain = io.BufferedReader(raw, 4), io.BytesIO(data)
        for start, count in reads:
            assert start is None or ours.seek(start) == plain.seek(start)
            assert ours.read(count) == plain.read(count)


def test_a_wide_parquet_file_takes_no_request_for_each_column(s3, tmp_path):
    values = np.random.default_rng(0).uniform(0, 9, (100, 4000))
    table = pa.table(list(values), ["lon", "lat", *(f"c{number}" for number in range(98))])
    pq.write_table(table, tmp_path / "wide.parquet", row_group_size=500)
    url = s3.upload(tmp_path / "wide.parquet")
    assert read_points(url)["c97"].to_pylist() == values[-1].tolist()
    assert len(s3.requests) < 40


@pytest.mark.parametrize("ahead", [1, 4])
def test_work_done_ahead_comes_in_order_and_has_ended_when_an_error_is_raised(ahead):
    begun, ended = [], []

    def work(number):
        begun.append(number)
        time.sleep(0.01 * (number % 3))
        ended.append(number)
        return 1 / (6 - number)

    assert list(map_ahead(work, range(6), ahead)) == [1 / left for left in range(6, 0, -1)]
    with pytest.raises(ZeroDivisionError):
        list(map_ahead(work, itertools.count(6), ahead, writes=True))
    assert sorted(begun) == sorted(ended)
    assert max(begun) < 6 + ahead


def test_leaving_early_does_not_wait_for_reads():
    gates = [threading.Event() for _ in range(3)]
    gates[0].set()
    results = map_ahead(lambda gate: gate.wait(30) or gate.set(), gates, 2)
    assert next(results)
    results.close()
    assert not gates[1].is_set()  # it would be, had its read been waited for
    for gate in gates:
        gate.set()
