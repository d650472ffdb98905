"""Rows are looked up block by block, and come back in their own order."""

import tempfile
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geobatch.errors import DamagedStoreError
from geobatch.io import locate
from geobatch.readers import regrouping, sorted_files
from geobatch.workspace import Workspace


@dataclass
class Squares:
    blocks: np.ndarray
    calls: list = field(default_factory=list)

    def locate(self, rows):
        return self.blocks[rows], np.arange(rows.start, rows.stop)

    def look_up(self, rows):
        self.calls.append(rows)
        return np.column_stack([rows**2, self.blocks[rows]])


def regroup(folder, blocks, block_bytes=1):
    lookup, scratch = Squares(blocks), locate(folder)
    found = regrouping.Regrouping(
        lookup=lookup,
        folder=scratch,
        rows=len(blocks),
        blocks=int(blocks.max()) + 1,
        block_bytes=block_bytes,
        inputs=np.dtype(np.int64),
        values=np.dtype((np.int64, (2,))),
    ).run(Workspace(scratch), "squares")
    return lookup, found


@given(
    rows=st.integers(1, 300),
    count=st.sampled_from([1, 3, 1000, 2**61]),
    overlapping=st.sampled_from([2, 256]),
    indexed=st.sampled_from([2, 1024]),
)
def test_every_row_is_looked_up_once_and_comes_back_in_its_place(rows, count, overlapping, indexed):
    blocks = np.random.default_rng(rows).integers(0, count, rows)
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr("os.fsync", lambda _: None)
        patch.setattr(regrouping, "MOST_ROWS", 40)
        patch.setattr(regrouping, "_PIECES_OF_ONE_BLOCK", 3)
        patch.setattr(sorted_files, "MOST_OVERLAPPING", overlapping)
        patch.setattr(sorted_files, "_INDEXED", indexed)
        lookup, found = regroup(folder, blocks)
        parts = [found.read(slice(start, min(start + 70, rows))) for start in range(0, rows, 70)]
    assert np.concatenate(parts).tolist() == [[row**2, blocks[row]] for row in range(rows)]
    assert sum(map(len, lookup.calls)) == rows
    assert max(map(len, lookup.calls)) <= 40


def test_few_rows_on_large_blocks_are_shared_out_by_whole_blocks(tmp_path):
    blocks = np.random.default_rng(0).integers(0, 20, 500)
    lookup, _ = regroup(tmp_path, blocks, block_bytes=2**26)
    shares = [set(blocks[rows]) for rows in lookup.calls]
    assert (sum(map(len, shares)), max(map(len, shares))) == (20, 2)


def test_merging_keeps_the_files_that_a_task_reads_few(tmp_path, monkeypatch):
    monkeypatch.setattr(regrouping, "MOST_ROWS", 50)
    monkeypatch.setattr(sorted_files, "MOST_OVERLAPPING", 4)
    _, found = regroup(tmp_path, np.random.default_rng(0).integers(0, 500, 2000))
    assert len(list(found.values.folder.path.glob("[0-9]*"))) >= 40
    opened = []
    monkeypatch.setattr(
        type(found.values.folder), "open", lambda at: opened.append(at.url) or at.path.open("rb")
    )
    assert found.read(slice(1000, 1010))[:, 0].tolist() == [row**2 for row in range(1000, 1010)]
    assert len(set(opened)) <= 1 + 2 * 4


def test_rows_that_are_lost_are_never_made_up(tmp_path):
    _, found = regroup(tmp_path, np.arange(10))
    (tmp_path / "values" / "listing.json").write_text("[]")
    with pytest.raises(DamagedStoreError, match="scratch files"):
        found.read(slice(0, 10))
