"""Shards are assembled here, so zarr-python is the judge of whether they are Zarr."""

import json

import numpy as np
import pyarrow as pa
import pytest
import zarr
import zarr.buffer
from hypothesis import given
from hypothesis import strategies as st

from geobatch.errors import DamagedStoreError
from geobatch.io import locate
from geobatch.io.local import aligned_buffer
from geobatch.quantise import NO_DATA, quantise
from geobatch.store.layout import BlockGroup, Layout, ShardedArray, Variable
from geobatch.store.metadata import array_document
from geobatch.store.shards import decode_index, decode_shard, encode_shard, index_bytes


def one_shard(dtype, shape, chunks, shards):
    dims = tuple("abc"[: len(shape)])
    return ShardedArray(name="x", dims=dims, dtype=dtype, shape=shape, chunks=chunks, shards=shards)


def read_with_zarr(array, shard):
    files = {
        "x/zarr.json": json.dumps(array_document(array)).encode(),
        array.key([0] * len(array.dims)): bytes(shard),
    }
    wrap = zarr.buffer.default_buffer_prototype().buffer.from_bytes
    store = zarr.storage.MemoryStore({key: wrap(b) for key, b in files.items()})
    return zarr.open_array(store, path="x", mode="r")[...]


@given(
    dtype=st.sampled_from(["float16", "float32", "float64", "int8", "int64", "uint64", "bool"]),
    axes=st.lists(st.tuples(st.integers(1, 30), st.integers(1, 40)), max_size=3),
    noise=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_numbers_round_trip(dtype, axes, noise, seed):
    shape, chunks = (tuple(axis[side] for axis in axes) for side in (0, 1))
    shards = tuple(-(-size // chunk) * chunk for size, chunk in axes)
    array, random = one_shard(dtype, shape, chunks, shards), np.random.default_rng(seed)
    values = np.array(random.uniform(0, 127, shape) if noise else np.ones(shape), dtype)
    if shape:
        values[: random.integers(shape[0] + 1)] = array.fill
    shard = encode_shard(array, values)
    np.testing.assert_array_equal(read_with_zarr(array, shard), values)
    np.testing.assert_array_equal(decode_shard(array, bytes(shard), shape), values)


@given(texts=st.lists(st.text(), min_size=1, max_size=40), chunk=st.sampled_from([1, 8, 64]))
def test_text_is_the_same_from_arrow_and_from_python(texts, chunk):
    array = one_shard("string", (len(texts),), (chunk,), (64,))
    shard = encode_shard(array, pa.array(["cut off", *texts])[1:])
    assert shard == encode_shard(array, np.array(texts, object))
    assert decode_shard(array, bytes(shard), array.shape).tolist() == texts
    assert read_with_zarr(array, shard).tolist() == texts


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_a_raster_of_noise_and_smooth_parts_with_ragged_edges(dtype):
    array = one_shard(dtype, (3, 75, 150), (3, 8, 16), (3, 128, 256))
    values = np.random.default_rng(0).uniform(-100, 100, array.shape).astype(dtype)
    values[:, 40:] = 7
    np.testing.assert_array_equal(read_with_zarr(array, encode_shard(array, values)), values)


def test_after_a_chunk_that_does_not_shrink_the_next_fifteen_are_stored_plain():
    array = one_shard("uint8", (20 * 1024,), (1024,), (32 * 1024,))
    values = np.ones(array.shape, "u1")
    values[1024:2048] = np.random.default_rng(0).integers(0, 256, 1024)
    shard = encode_shard(array, values)
    sizes = decode_index(array, shard[-index_bytes(array) :])[:20, 1]
    assert (sizes > 1024).tolist() == [False] + [True] * 16 + [False] * 3


def test_a_buffer_is_used_again_only_once_nothing_refers_to_it():
    def address(buffer):
        return np.frombuffer(buffer, np.uint8).ctypes.data

    piece = pa.py_buffer(aligned_buffer(10_000)[:10])
    first, second = piece.address, aligned_buffer(10_000)
    assert address(second) != first
    del piece
    assert address(aligned_buffer(5000)) == first


def test_a_blank_block_is_an_index_alone():
    array = one_shard("float32", (3, 50, 50), (3, 8, 8), (3, 64, 64))
    for values in (array.blank({}), np.array(array.blank({}))):
        shard = encode_shard(array, values)
        assert len(shard) == index_bytes(array)
        assert np.isnan(read_with_zarr(array, shard)).all()


def test_any_flipped_bit_is_noticed():
    array = one_shard("float32", (20,), (8,), (32,))
    shard = encode_shard(array, np.arange(20, dtype="f4"))
    for position in range(len(shard)):
        damaged = bytearray(shard)
        damaged[position] ^= 1 << position % 8
        with pytest.raises(DamagedStoreError):
            decode_shard(array, bytes(damaged), (20,))


@pytest.mark.parametrize("skip", [0, 1])
def test_large_files_are_written_whole_aligned_or_not(tmp_path, skip):
    array = one_shard("float64", (300_001,), (2**14,), (2**19,))
    data = encode_shard(array, np.random.default_rng(0).random(300_001))[skip:]
    locate(tmp_path / "shard").write(data)
    assert (tmp_path / "shard").read_bytes() == bytes(data)


@given(rows=st.integers(1, 3000), columns=st.integers(1, 3000), width=st.integers(1, 5000))
def test_tasks_cover_every_cell_once_and_own_their_shards(rows, columns, width):
    variables = [
        Variable(name="wide", dims=("feature", "y", "x"), dtype="float32"),
        Variable(name="narrow", dims=("y", "x"), dtype="int8"),
    ]
    group = BlockGroup.cut(variables, {"y": rows, "x": columns, "feature": width}, along=("y", "x"))
    layout, covered, keys = Layout(groups=(group,)), np.zeros((rows, columns), "i1"), set()
    for task in map(layout.task, range(layout.tasks)):
        covered[task.region["y"], task.region["x"]] += 1
        keys.update(map(task.key, task.arrays))
    assert (covered == 1).all()
    assert len(keys) == layout.shards
    assert all(np.mod(array.shards, array.chunks).sum() == 0 for array in group.arrays)


@pytest.mark.parametrize("axis", [0, -1])
def test_int8_is_within_half_a_level_and_keeps_missing_apart_from_zero(axis):
    vectors = np.random.default_rng(0).normal(size=(50, 64)) * np.logspace(-20, 20, 50)[:, None]
    vectors[0], vectors[1], vectors[2, 5] = 0, np.nan, np.inf
    levels, scales = quantise(np.moveaxis(vectors.astype("f4"), -1, axis), axis=axis)
    levels = np.moveaxis(levels, axis, -1)
    decoded = levels * scales[:, None]
    assert (decoded[0] == 0).all()
    assert np.isnan(decoded[1:3]).all()
    assert (levels[1:3] == NO_DATA).all()
    assert (np.abs(decoded - vectors)[3:] <= 0.5001 * scales[3:, None]).all()


def test_three_dimensions_may_be_cut_along_the_first():
    array = one_shard("float32", (8, 4, 4), (4, 4, 4), (8, 4, 4))
    values = np.arange(128, dtype="f4").reshape(array.shape)
    np.testing.assert_array_equal(read_with_zarr(array, encode_shard(array, values)), values)
