"""Records in scratch files that are each sorted by key, so that a range is cheap to read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geobatch.io import Location
from geobatch.io.ahead import SMALL_FILES, map_ahead
from geobatch.io.local import aligned_buffer
from geobatch.workspace import Workspace

Keys = NDArray[np.int64]

MOST_OVERLAPPING = 256
"""How many files a range of keys may be spread over before they are merged."""

_INDEXED = 1024  # keys, evenly spaced. They follow the records of a file


class SortedFile(NamedTuple):
    name: str
    records: int
    first: int
    last: int

    @property
    def stride(self) -> int:
        """The records from one key of its index to the next."""
        return -(-self.records // _INDEXED)


@dataclass(frozen=True)
class SortedFiles:
    """A folder of such files. A record is a distinct `key` and its `value`."""

    folder: Location
    value: np.dtype[Any]

    @property
    def record(self) -> np.dtype[Any]:
        return np.dtype([("key", np.int64), ("value", self.value)])

    def write(self, name: str, keys: Keys, values: NDArray[Any]) -> SortedFile:
        """Write one or more records, whose keys ascend."""
        file = SortedFile(name, len(keys), int(keys[0]), int(keys[-1]))
        index, size = keys[:: file.stride], len(keys) * self.record.itemsize
        buffer = aligned_buffer(size + index.nbytes)
        records = np.frombuffer(buffer[:size], self.record)
        records["key"], records["value"] = keys, values
        buffer[size:] = index.tobytes()
        (self.folder / name).write(buffer)
        return file

    def pieces(self, files: Iterable[SortedFile], start: int, stop: int) -> Iterator[NDArray[Any]]:
        """Yield each file's records with keys from `start` to before `stop`."""
        read = partial(self._read_range, start, stop)
        return map_ahead(read, _overlapping(files, start, stop), self.folder.requests_at_once)

    def read(self, files: Iterable[SortedFile], start: int, stop: int) -> tuple[Keys, NDArray[Any]]:
        """Return the keys in that range, in order, and their values."""
        records = np.concatenate([np.empty(0, self.record), *self.pieces(files, start, stop)])
        order = records["key"].argsort(kind="stable")  # which merges what is sorted in stretches
        return records["key"][order], records["value"][order]

    def sample(self, files: Sequence[SortedFile]) -> tuple[Keys, Keys]:
        """Return some of the keys, in order, and how many records each stands for."""
        indexes = list(map_ahead(self._index, files, SMALL_FILES))
        counts = np.repeat([file.stride for file in files], list(map(len, indexes)))
        order = (keys := np.concatenate(indexes)).argsort()
        return keys[order], counts[order]

    def merged(self, workspace: Workspace, stage: str, files: list[SortedFile]) -> list[SortedFile]:
        """Merge files until few overlap. Otherwise every task would read a bit of every file."""
        size, runs, level = max(file.records for file in files), [[file] for file in files], 0
        while len(runs) > MOST_OVERLAPPING:
            level += 1
            groups = [
                [file for run in group for file in run]
                for group in batched(runs, MOST_OVERLAPPING, strict=False)
            ]
            items = [
                (number, *span)
                for number, group in enumerate(groups)
                for span in spans(group, self._even_cuts(group, size))
            ]
            results = workspace.map(f"{stage}, pass {level}", partial(self._merge, level), items)
            runs = [[] for _ in groups]
            for (number, *_), file in zip(items, results, strict=True):
                runs[number].append(SortedFile(*file))
        return [file for run in runs for file in run]

    def _even_cuts(self, files: Sequence[SortedFile], size: int) -> Keys:
        keys, counts = self.sample(files)
        return keys[1:][np.diff((np.cumsum(counts) - counts) // size) > 0]

    def _merge(self, level: int, item: tuple[int, list[SortedFile], int, int]) -> SortedFile:
        group, files, start, stop = item
        return self.write(f"merged-{level}-{group}-{start}", *self.read(files, start, stop))

    def _index(self, file: SortedFile) -> Keys:
        size = file.records * self.record.itemsize
        return np.frombuffer((self.folder / file.name).read(size), np.int64)

    def _read_range(self, start: int, stop: int, file: SortedFile) -> NDArray[Any]:
        after, end = self._index(file).searchsorted([start, stop]).tolist()
        bounds = max(after - 1, 0) * file.stride, min(end * file.stride, file.records)
        data = (self.folder / file.name).read(*(at * self.record.itemsize for at in bounds))
        records = np.frombuffer(data, self.record)
        return records[slice(*records["key"].searchsorted([start, stop]))]


def spans(files: Sequence[SortedFile], cuts: Keys) -> list[tuple[list[SortedFile], int, int]]:
    """Cut all keys into ranges, and give each the files that it needs."""
    start, stop = min(file.first for file in files), max(file.last for file in files) + 1
    edges = sorted({start, stop, *cuts[cuts > start].tolist()})
    return [(_overlapping(files, *span), *span) for span in pairwise(edges)]


def _overlapping(files: Iterable[SortedFile], start: int, stop: int) -> list[SortedFile]:
    return [file for file in files if file.first < stop and file.last >= start]
